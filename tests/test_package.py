"""The names that `import ssljax` gives, each when it is first used."""

import pickle
import subprocess
import sys
from pathlib import Path

import ssljax

ROOT = Path(__file__).parents[1]


def run_afresh(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.check_output(command, cwd=ROOT, text=True).split()


def test_nothing_is_imported_early_and_nothing_need_be(tmp_path):
    data = ssljax.Data.from_texts(["rain", "goal"], ["sky", "sport"])
    ssljax.save(tmp_path / "m.npz", ssljax.NaiveBayes().fit(data).model)
    (tmp_path / "learner").write_bytes(pickle.dumps(ssljax.NaiveBayes(alpha=3.0)))
    program = """
import pickle, sys, ssljax
print(sorted({"jax", "numpy", "scipy"} & set(sys.modules)))
print(*ssljax.load(sys.argv[1] + "/m.npz").classes)
print(pickle.load(open(sys.argv[1] + "/learner", "rb")).alpha)
print(ssljax.features.Sentences.__name__, ssljax.structured.Tagger.__name__)
"""
    said = run_afresh(program, tmp_path)
    assert said == ["[]", "sky", "sport", "3.0", "Sentences", "Tagger"]


def test_a_star_import_gives_what_dir_lists():
    names = {}
    exec("from ssljax import *", names)
    assert set(names) - {"__builtins__"} == set(dir(ssljax)) > {"EM", "shift", "save"}
    assert not hasattr(ssljax, "EMM")
