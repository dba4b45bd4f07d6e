"""Runs a subcommand, and prints its report or its one line of trouble."""

import contextlib
import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import threadpoolctl

from ssljax.cli import caches
from ssljax.cli.arguments import Options, in_flags, parse

_MOST_NOTES = 10


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        return _run(parse(arguments))
    except KeyboardInterrupt:
        _say(sys.stderr, ["ssljax: interrupted."])
        return 130
    finally:  # What argparse wrote is still in the buffers.
        _say(sys.stdout, [])
        _say(sys.stderr, [])


def _run(options: Options) -> int:
    with warnings.catch_warnings(record=True) as caught, _quiet_finalizers():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", module="jax|openpyxl")
        try:
            with caches.keeping_programs(caught):
                report = _subcommand(options)
        except (ImportError, MemoryError, OSError, TypeError, ValueError) as error:
            _say(sys.stderr, [f"ssljax: {_one_line(error)}"])
            return 1
    if failure := _say(sys.stdout, report):
        _say(sys.stderr, [f"ssljax: Cannot print the report: {failure.strerror}."])
        return 1
    told = (warning for warning in caught if not caches.unreadable(warning))
    notes = list(dict.fromkeys(_one_line(warning.message) for warning in told))
    if rest := notes[_MOST_NOTES:]:
        notes[_MOST_NOTES:] = [f"{len(rest)} more notes are left out."]
    _say(sys.stderr, [f"Note: {note}" for note in notes])
    return 0


def _say(stream: TextIO | None, lines: list[str]) -> OSError | None:
    """Print them, or return why not. It is no failure if nobody reads on."""
    if stream is None:
        return None
    encoding = stream.encoding or "utf-8"
    text = "".join(f"{_printable(line)}\n" for line in lines)
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Python flushes once more as it ends, and would complain.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        return None if isinstance(error, BrokenPipeError) else error
    return None


@contextlib.contextmanager
def _quiet_finalizers() -> Iterator[None]:
    """The writers that a full disk cut short fail again as they are collected."""
    usual, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        yield
    finally:
        gc.collect(1)
        sys.unraisablehook = usual


def _subcommand(options: Options) -> list[str]:
    """Each writes its files and returns its report. Importing them imports JAX."""
    from ssljax.cli import audit, choose, label, outputs, predict
    from ssljax.pretrained.store import Store

    subcommand = {
        "label": label.label,
        "predict": predict.predict,
        "suggest": choose.suggest,
        "draw": choose.draw,
        "audit": audit.audit,
    }[options.command]
    vectors = Store(caches.folder("vectors") / "vectors.sqlite").in_use()
    keeping = contextlib.nullcontext() if options.no_cache else vectors
    # BLAS's threads spin as they wait, and so crawl beside any other busy program.
    with outputs.guarding(options), keeping, threadpoolctl.threadpool_limits(1, "blas"):
        return subcommand(options)


def _one_line(trouble: Exception | str) -> str:
    match trouble:
        case MemoryError():
            text = "Out of memory."
        case OSError() if trouble.filename:
            text = f"{trouble.filename}: {trouble.strerror}."
        case Exception(args=[str() as message]):
            text = in_flags(message)
        case _:
            text = str(trouble)
    return _printable(re.sub(r"\s*\n\s*", " ", text))


def _printable(line: str) -> str:
    """A file's text must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], line)
