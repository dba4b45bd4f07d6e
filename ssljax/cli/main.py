"""Runs a subcommand, and prints its report or its one line of trouble."""

import atexit
import contextlib
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from ssljax.cli.arguments import Options, in_flags, parse

_MOST_NOTES = 10
_INTERRUPTED, _INTERRUPTION = 130, "ssljax: interrupted."
_NO_UNROLLING = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"
_OBJECTS_PER_COLLECTION = 1_000_000


def start() -> int:
    """`main`, in a process of its own."""
    # Searching what was just imported for garbage would take half a second.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # It keeps its own programs.
    # A third less compiling, at about the same speed. XLA takes this from nowhere else.
    os.environ["XLA_FLAGS"] = f"{_NO_UNROLLING} {os.environ.get('XLA_FLAGS', '')}"
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _leave)
    if (status := main()) == _INTERRUPTED:
        os._exit(status)  # Python would wait for threads that are still compiling.
    return status


def _leave(*_: object) -> None:
    """For Ctrl-C during the imports, of which some turn it into another error."""
    _say(sys.stderr, [_INTERRUPTION])
    os._exit(_INTERRUPTED)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        return _run(parse(arguments))
    except KeyboardInterrupt:
        _say(sys.stderr, [_INTERRUPTION])
        return _INTERRUPTED
    finally:  # What argparse wrote is still in the buffers.
        _say(sys.stdout, [])
        _say(sys.stderr, [])


def _run(options: Options) -> int:
    with warnings.catch_warnings(record=True) as caught, _quiet_finalizers():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", module="jax|openpyxl")
        report, trouble = [], ""
        try:
            report = _subcommand(options)
        except (ImportError, MemoryError, OSError, TypeError, ValueError) as error:
            trouble = f"ssljax: {_one_line(error)}"
        if trouble:
            gc.collect(1)
            _say(sys.stderr, [trouble])
            return 1
    if failure := _say(sys.stdout, report):
        _say(sys.stderr, [f"ssljax: Cannot print the report: {failure.strerror}."])
        return 1
    notes = list(dict.fromkeys(_one_line(warning.message) for warning in caught))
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
        sys.unraisablehook = usual


def _subcommand(options: Options) -> list[str]:
    """Each writes its files and returns its report. Importing them imports JAX."""
    from ssljax._runtime import threads
    from ssljax.cli import caches, outputs

    subcommand = _import(options.command)
    if signal.getsignal(signal.SIGINT) is _leave:  # Now there may be files to remove.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    keeping = contextlib.nullcontext() if options.no_cache else caches.in_use()
    with outputs.guarding(options), keeping, threads.serial_blas():
        return subcommand(options)


def _import(command: str) -> Callable[[Options], list[str]]:
    match command:
        case "label":
            from ssljax.cli.label import label as subcommand
        case "predict":
            from ssljax.cli.predict import predict as subcommand
        case "suggest":
            from ssljax.cli.choose import suggest as subcommand
        case "draw":
            from ssljax.cli.choose import draw as subcommand
        case _:
            from ssljax.cli.audit import audit as subcommand
    return subcommand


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
