"""Fit a model with the installed wheel and its required dependencies alone."""

import importlib.resources
import subprocess
import sys
from pathlib import Path

import scipy.sparse

import ssljax
import ssljax.testing
import theory

for package in (ssljax, theory):
    assert package.__file__.startswith(sys.prefix), package.__file__
    assert importlib.resources.files(package).joinpath("py.typed").is_file()

x = scipy.sparse.csr_array([[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 0, 3]])
data = ssljax.Data.from_labels(x, ["a", "b", None, None])
model = ssljax.EM(ssljax.NaiveBayes()).fit(data).model
assert model.predict(x).tolist() == ["a", "b", "a", "a"]
ssljax.save("model.npz", model)
assert ssljax.load("model.npz").classes == ("a", "b")
assert theory.kl_divergence([0.5, 0.5], [0.9, 0.1]) > 0
print("The wheel installs and fits a model.")


rows = [
    "rain and wind,sky",
    "a late goal,sport",
    "wind then snow,",
    "goal by the striker,",
]
Path("in.csv").write_text("\n".join(["text,topic", *rows]))
command = Path(sys.executable).with_name("ssljax")
for line in (
    "label in.csv --label topic --out a.xlsx --model m",
    "predict m in.csv --out b.csv",
):
    subprocess.run([command, *line.split()], check=True)
lines = Path("b.csv").read_text().splitlines()
assert [line.split(",")[2] for line in lines] == ["predicted", *["sky", "sport"] * 2]
print("So does the command.")
