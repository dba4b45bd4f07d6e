"""The store of vectors makes each once, stays small and private, and heals."""

import stat
from pathlib import Path

import numpy as np
import pytest

from ssljax.cli.main import main
from ssljax.pretrained import packing
from ssljax.pretrained.store import Store, remembered


def made_in(store, numbers, maker="squares"):
    """Which had to be made."""
    made = []

    def make(places):
        made.extend(numbers[place] for place in places)
        return [np.full(500, number**2.0) for number in made]

    with store.in_use():
        found = remembered(maker, [b"%d" % number for number in numbers], make)
    np.testing.assert_array_equal(found, np.tile(np.square(numbers), (500, 1)).T)
    return made


def test_keeps_what_was_used_last_within_its_size(tmp_path):
    store = Store(path := tmp_path / "own/vectors", 200_000)
    assert made_in(store, [1, 2, 1]) == [1, 2]
    assert made_in(store, [2], "cubes") == [2]
    for start in range(10, 400, 30):
        assert 1 not in made_in(store, [1, *range(start, start + 30)])
    assert made_in(store, [1, 2, 399]) == [2]
    many = [*range(500, 600)]
    assert len(made_in(store, many)) == 100 > 40 > len(made_in(store, many)) > 0
    assert path.stat().st_size < 220_000
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path.parent, path)] == [
        0o700,
        0o600,
    ]


@pytest.mark.parametrize("damage", ["cut", "header", "value"])
def test_a_damaged_file_gives_no_wrong_vector_and_heals(tmp_path, damage):
    store, numbers = Store(path := tmp_path / "vectors"), [*range(1, 20)]
    made_in(store, numbers)
    whole, nine = path.read_bytes(), np.float32(9).tobytes()
    damaged = {
        "cut": whole[:9000],
        "header": b"?" * 20 + whole[20:],
        "value": whole.replace(nine, bytes(4)),
    }
    path.write_bytes(damaged[damage])
    assert 3 in made_in(store, numbers)
    assert made_in(store, numbers) == []


def test_a_place_that_cannot_be_written_is_passed_over(tmp_path):
    (tmp_path / "file").touch()
    store = Store(tmp_path / "file/vectors")
    assert made_in(store, [1]) == made_in(store, [1]) == [1]


def test_the_command_encodes_each_text_once(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    read, batches = [], packing.batches
    monkeypatch.setattr(
        packing, "batches", lambda p, *rest: read.extend(p) or batches(p, *rest)
    )

    def suggest(letters, *flags):
        rows = (f"my secret is {letter} {letter}," for letter in letters)
        Path("in.csv").write_text("\n".join(["text,topic", *rows]))
        line = "suggest in.csv --label topic --count 5 --out out.csv --overwrite"
        read.clear()
        assert main([*line.split(), "--sentences", str(models / "bert"), *flags]) == 0
        return len(read)

    assert suggest("abcde", "--no-cache") == suggest("abcde") > 5
    assert (suggest("abcde"), suggest("abcdz")) == (0, 1)
    (file,) = tmp_path.glob("cache/ssljax/vectors/*")
    assert b"secret" not in file.read_bytes()
