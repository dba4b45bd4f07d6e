"""Runs a subcommand, and prints its report or its one line of trouble."""

import re
import sys
import warnings
from collections.abc import Callable, Sequence

import platformdirs

from ssljax.cli.arguments import Options, in_flags, parse

_MOST_NOTES = 10


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parse(arguments)
    try:
        return _run(options)
    except KeyboardInterrupt:
        print("ssljax: interrupted.", file=sys.stderr)
        return 130


def _run(options: Options) -> int:
    _keep_programs()
    subcommand = _subcommand(options.command)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", module="jax|openpyxl")
        try:
            report = subcommand(options)
        except (ImportError, MemoryError, OSError, TypeError, ValueError) as error:
            print(f"ssljax: {_one_line(error)}", file=sys.stderr)
            return 1
    encoding = sys.stdout.encoding or "utf-8"
    text = "\n".join(map(_printable, report))
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    notes = list(dict.fromkeys(_one_line(warning.message) for warning in caught))
    for note in notes[:_MOST_NOTES]:
        print(f"Note: {note}", file=sys.stderr)
    if rest := notes[_MOST_NOTES:]:
        print(f"Note: {len(rest)} more notes are left out.", file=sys.stderr)
    return 0


def _subcommand(name: str) -> Callable[[Options], list[str]]:
    """Each writes its files and returns its report. Importing them imports JAX."""
    from ssljax.cli import audit, choose, label, predict

    return {
        "label": label.label,
        "predict": predict.predict,
        "suggest": choose.suggest,
        "draw": choose.draw,
        "audit": audit.audit,
    }[name]


def _keep_programs() -> None:
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = platformdirs.user_cache_path("ssljax") / "programs"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
