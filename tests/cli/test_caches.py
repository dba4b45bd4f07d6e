"""The command's kept programs: found without tracing, bounded, and healed."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from ssljax._runtime import programs, shelf

# It needs both of the kernels that JAX loads only as it lowers.
PROGRAM = """
import jax, numpy as np, scipy.sparse
from ssljax._linalg.svd import truncated_svd
from ssljax.cli import caches

jax.config.update("jax_disable_most_optimizations", True)
traced = []
jax.monitoring.register_event_duration_secs_listener(
    lambda *_, fun_name="", **__: traced.append(fun_name)
)
x = scipy.sparse.diags_array(0.5 ** np.arange(64.0)).tocsr()
with caches.in_use():
    print(round(float(truncated_svd(x, 30).s[1]), 4), "_decompose" in traced)
"""


def scaled(x, *, factor):
    return factor * x


@pytest.fixture
def folder(tmp_path):
    before = jax.config.jax_compilation_cache_dir
    compilation_cache.set_cache_dir(None), compilation_cache.reset_cache()
    with shelf.Shelf(tmp_path).in_use():
        yield tmp_path
    compilation_cache.set_cache_dir(before), compilation_cache.reset_cache()


def test_nothing_is_kept_beside_jaxs_own_cache(tmp_path):
    assert jax.config.jax_compilation_cache_dir
    with shelf.Shelf(tmp_path).in_use():
        assert programs.compiled(scaled)(np.float32(2), factor=3) == 6
    assert not [*tmp_path.iterdir()]


def test_a_later_process_runs_a_kept_program_without_tracing_it(tmp_path):
    def run():
        own = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
        own |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
        command = sys.executable, "-c", PROGRAM
        return subprocess.check_output(command, env=own, text=True).split()

    assert run() == ["0.5", "True"]
    assert run() == ["0.5", "False"]


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_program_that_was_cut_short_is_compiled_and_kept_again(folder, kept):
    assert programs.compiled(scaled)(np.float32(2), factor=3) == 6
    (path,) = folder.iterdir()
    path.write_bytes(cut := path.read_bytes()[:kept])
    for _ in "written", "read":
        assert programs.compiled(scaled)(np.float32(2), factor=3) == 6
        assert len(path.read_bytes()) > max(len(cut) // 2, 1000)
        assert path.read_bytes() != cut


def test_programs_that_differ_in_anything_are_kept_apart(folder):
    def anew(x, factor):
        return programs.compiled(scaled)(x, factor=factor)

    assert [anew(np.int32(2), factor) for factor in (3, 4)] == [6, 8]
    assert anew(np.int32(2), 3.0).dtype == anew(np.float32(2), 3).dtype == np.float32
    with jax.enable_x64(True):
        assert (
            anew(np.int32(2), 3.0).dtype == scaled(jax.numpy.int32(2), factor=3.0).dtype
        )
    for factor in 5, 6:  # These have one name.
        assert programs.compiled(lambda x, by=factor: by * x)(np.int32(1)) == factor
    assert len([*folder.iterdir()]) == 5


def test_a_folder_that_cannot_be_written_does_no_harm(folder):
    (folder / "file").touch()
    with shelf.Shelf(folder / "file" / "programs").in_use():
        assert programs.compiled(scaled)(np.float32(2), factor=3) == 6


def test_those_used_longest_ago_go_once_the_folder_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "MOST_BYTES", 25)
    for name, used in ("a.program", 3), ("b.program", 1), ("c.program", 2):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used, used))
    with shelf.Shelf(tmp_path).in_use():
        pass
    assert {path.stem for path in tmp_path.iterdir()} == {"a", "c"}
