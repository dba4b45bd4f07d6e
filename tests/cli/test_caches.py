"""The programs that the command keeps between runs."""

import os
import subprocess
import sys

from ssljax.cli import caches

RUN = """
import warnings, jax
from ssljax.cli import caches
with warnings.catch_warnings(record=True) as caught, caches.keeping_programs(caught):
    print(jax.jit(lambda x: x + 1)(1))
"""


def test_a_program_that_was_cut_short_is_compiled_and_kept_again(tmp_path):
    own = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    own |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}

    def run():
        assert subprocess.check_output([sys.executable, "-c", RUN], env=own) == b"2\n"
        return list(tmp_path.rglob("*-cache"))

    (entry,) = run()
    entry.write_bytes(entry.read_bytes()[:100])
    assert not run()  # So the next run writes it anew.


def test_those_used_longest_ago_go_once_the_cache_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "MOST_BYTES", 25)
    for name, used in ("a-cache", 3), ("b-cache", 1), ("c-cache", 2), ("notes", 0):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used, 5))
    caches._tidy(tmp_path, set())
    assert {path.name for path in tmp_path.iterdir()} == {"a-cache", "c-cache", "notes"}
