"""Images: tiny encoders beside transformers, files as people have them, the command."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ssljax
from ssljax import Data
from ssljax.cli import source
from ssljax.cli.main import main
from ssljax.pretrained import pictures
from ssljax.pretrained.pictures import Framing
from tests.pretrained import tiny

Y = np.arange(12) % 2
NOISE = np.random.default_rng(0).integers(60, size=(12, 16, 16, 3))
IMAGES = np.uint8(NOISE + 180 * np.eye(3)[Y][:, None, None])
NAMES = np.array(["red", "green"])[Y]


@pytest.mark.parametrize("name", ["vit", "dinov2"])
def test_gives_the_vectors_of_transformers(models, name):
    expected = np.array(json.loads(tiny.EXPECTED.read_text())[name])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    data = Data.from_images(tiny.PICTURES, [0, 1, 0], encoder=models / name)
    np.testing.assert_allclose(data.x[:2], expected[:2], atol=5e-4)
    # Pillow's versions round a tall picture's pixels differently.
    np.testing.assert_allclose(data.x[2], expected[2], atol=1e-2)


def test_a_model_takes_arrays_paths_and_pictures_also_after_loading(models, tmp_path):
    data = Data.from_images(
        IMAGES, NAMES, labeled=np.arange(12) < 4, encoder=models / "vit"
    )
    model = ssljax.LogisticRegression().fit(data).model
    assert model.predict(IMAGES).tolist() == model.predict(data.x).tolist() == [*NAMES]
    ssljax.save(tmp_path / "model", model)
    Image.fromarray(IMAGES[0]).save(tmp_path / "0.png")
    given = [tmp_path / "0.png", Image.fromarray(IMAGES[1]), IMAGES[2]]
    for each in ssljax.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        proba = each.predict_proba(given)
        np.testing.assert_allclose(proba, model.predict_proba(IMAGES[:3]), atol=1e-6)
    with pytest.raises(ValueError, match="gives other vectors"):
        ssljax.load(tmp_path / "model", encoder=models / "dinov2")
    for lone in IMAGES[0], IMAGES[0, ..., :1], given[0], given[1]:
        with pytest.raises((ValueError, TypeError), match=r"one image|list of paths"):
            model.predict(lone)


def test_a_file_is_read_as_a_viewer_shows_it(tmp_path):
    gray = np.uint8(np.arange(16).reshape(4, 4) * 11)
    turned = Image.Exif()
    turned[0x0112] = 6  # To be shown a quarter turn clockwise.
    ink = np.dstack([np.zeros((4, 4, 3), np.uint8), 255 - gray])
    Image.fromarray(np.rot90(gray)).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(np.uint16(gray) * 257).save(tmp_path / "deep.png")
    Image.fromarray(ink).save(tmp_path / "transparent.png")
    squares = Framing(4, None, 2)([*tmp_path.iterdir(), gray])
    np.testing.assert_allclose(
        np.int32(squares), np.tile(gray[..., None], (4, 1, 1, 3)), atol=1
    )


def test_a_bad_picture_names_its_row(models, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 1000)
    Image.new("RGB", (40, 40)).save(tmp_path / "large.png")
    for suffix in "png", "jpg":
        Image.fromarray(IMAGES[0]).save(path := tmp_path / f"cut.{suffix}")
        path.write_bytes(path.read_bytes()[:-60])
    (tmp_path / "drawing.eps").write_text("%!PS-Adobe-3.0 EPSF-3.0")
    for bad, cause in [
        (tmp_path / "cut.png", "truncated"),
        (tmp_path / "cut.jpg", "(?i:truncated)"),
        (tmp_path / "large.png", "40 by 40 pixels"),
        (tmp_path / "drawing.eps", "none of JPEG"),
        (tmp_path, "no such file"),
        (IMAGES[0] / 255, "uint8"),
        (None, "no picture"),
        (np.nan, "no picture"),
    ]:
        with pytest.raises(ValueError, match=f"Row 3, counting from 1, .*{cause}"):
            Data.from_images([*IMAGES[:2], bad], [0, 1, 0], encoder=models / "vit")


def test_the_command_reads_a_column_of_paths(models, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Path("shop").mkdir()
    with Path("shop/in.csv").open("w") as file:
        print("photo,color", file=file)
        for row, image in enumerate(IMAGES):
            Image.fromarray(image).save(f"shop/{row}.png")
            print(f"{row}.png,{NAMES[row] * (row < 2)}", file=file)
    line = "label shop/in.csv --label color --kind photo=image --out out.csv --model m"
    assert main([*line.split(), "--encoder", str(models / "vit")]) == 0
    assert main(["predict", "m", "shop/in.csv", "--out", "again.csv"]) == 0
    for name in "out.csv", "again.csv":
        rows = csv.DictReader(Path(name).read_text("utf-8-sig").splitlines())
        assert [row["predicted"] for row in rows] == [*NAMES]

    Path("shop/9.png").write_bytes(b"")
    monkeypatch.setattr(source, "_BATCH_ROWS", 4)
    assert main(["predict", "m", "shop/in.csv", "--out", "never.csv"]) == 1
    assert (
        "Row 10, counting from 1, has the picture 'shop/9.png'"
        in capsys.readouterr().err
    )
    assert not Path("never.csv").exists()
