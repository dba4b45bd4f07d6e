"""The files that a command writes: all or none, and never over a person's work."""

import contextlib
import contextvars
import itertools
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ssljax._base import archive
from ssljax._base.files import check_writable, holding, publish, write_atomically
from ssljax.cli import files, plot, receipts, signals, typed
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.receipts import Receipt
from ssljax.cli.source import Add, NewColumns, Source

_LONGEST_BARE_LINE = 200
_BARE_LINE = re.compile(rb"[^[{\r\n]{0,%d}\r?\n?" % _LONGEST_BARE_LINE)

_answers: contextvars.ContextVar[typed.Answers] = contextvars.ContextVar("answers")


@contextlib.contextmanager
def guarding(options: Options) -> Iterator[None]:
    """Check the outputs before the block, and let them appear after it."""
    paths = _checked_paths(options)
    before = {path: _digest(path) for path in paths}
    at_stake = {} if options.overwrite else before
    owed = {p: _owed(p, digest, options) for p, digest in at_stake.items() if digest}
    _answers.set(typed.Answers(()))
    with holding() as drafts, contextlib.ExitStack() as stack:
        if options.out.lower().endswith(".xlsx"):
            stack.enter_context(_scratch_folder())

        def clean_up() -> None:
            for draft in drafts:
                draft.unlink()
            stack.close()

        with signals.on_termination(clean_up):
            yield
            answers = str(_answers.get())
            digests = [receipts.digest_of(draft.file) for draft in drafts]
            for draft, digest in zip(drafts, digests, strict=True):
                path = os.fspath(draft.path)
                if _digest(path) != before[path]:
                    raise ValueError(
                        f"{path} changed while the command ran, so nothing was "
                        "written. Run it again."
                    )
                if owed.get(path) not in (None, digest, answers):
                    raise _refusal(path, "may hold somebody's work", options)
            origin = os.path.realpath(options.population or options.file)
            with signals.ignoring():
                publish(drafts)
                for draft, digest in zip(drafts, digests, strict=True):
                    has_labels = options.label and draft.path == options.out
                    receipt = Receipt(digest, answers, origin if has_labels else "")
                    receipts.keep(draft.target, receipt)


@contextlib.contextmanager
def writing(name: str, source: Source, added: NewColumns) -> Iterator[Add]:
    """Write rows of `source`. The file appears only if the whole block succeeds."""
    path = Path(name)
    writer = files.format_of(path, path.suffix).writer
    _answers.set(answers := typed.Answers(added))
    with write_atomically(name) as file, writer(file, path, source, added) as add:

        def add_and_note(
            rows: Sequence[Row], columns: Sequence[Sequence[object]]
        ) -> None:
            answers.add(columns)
            add(rows, columns)

        yield add_and_note


def _checked_paths(options: Options) -> list[str]:
    """The outputs, if each has a file of its own that can be written."""
    outputs = [options.out, options.plot, options.report, options.save]
    inputs = [options.file, options.population, options.rules]
    if not (options.save and _are_one_file(options.save, options.model)):
        (outputs if options.command == "label" else inputs).append(options.model)
    outputs, inputs = [*filter(None, outputs)], [*filter(None, inputs)]
    pairs = *itertools.combinations(outputs, 2), *itertools.product(outputs, inputs)
    for one, other in pairs:
        if _are_one_file(one, other):
            raise ValueError(
                f"The inputs and the outputs need a file each, but {one} "
                f"is {'given twice' if one == other else other}."
            )
    if options.out:
        files.format_of(Path(options.out), Path(options.out).suffix)
    if options.plot:
        plot.check(options.plot)
    if options.report and not options.report.lower().endswith((".html", ".htm")):
        raise ValueError(f"{options.report} must end in .html, as it is a web page.")
    for path in outputs:
        check_writable(path)
    return outputs


def _are_one_file(one: str, other: str) -> bool:
    try:
        return Path(one).samefile(other)
    except OSError:  # Until both exist, only their names can tell.
        names = (os.path.realpath(path).casefold() for path in (one, other))
        is_new = not Path(one).exists() and not Path(other).exists()
        return is_new and len({*names}) == 1


def _digest(path: str) -> str:
    """Empty if there is nothing to lose."""
    if not (Path(path).is_file() and Path(path).stat().st_size):
        return ""
    with Path(path).open("rb") as file:
        return receipts.digest_of(file)


def _owed(path: str, digest: str, options: Options) -> str | None:
    """Refuse to replace a person's work.

    Returns:
        If only the new file can show that the old one was untouched, the digest that
        its bytes or its answers must have.
    """
    receipt = receipts.find(Path(path))
    if receipt and receipt.digest == digest and _is_a_copy(receipt, options):
        return None
    if _has_no_row(path):
        return None
    if path in (options.plot, options.report):
        return digest
    if path in (options.model, options.save):
        if not _is_model(path):
            raise _refusal(path, "is no model, and holds data", options)
        return None
    try:
        answers = typed.answers_in(options)
    except typed.TypedError as error:
        raise _refusal(path, str(error), options) from error
    if answers and receipt and answers != receipt.answers:
        raise _refusal(path, "holds changed predictions", options)
    return answers if answers and not receipt else None


def _is_a_copy(receipt: Receipt, options: Options) -> bool:
    """Whether any labels in an untouched output are still where they came from."""
    if not receipt.origin:
        return True
    if not Path(receipt.origin).is_file() or _are_one_file(receipt.origin, options.out):
        return False
    # An input that has lost all its labels is a fresh export under the old name.
    is_input = _are_one_file(receipt.origin, options.file)
    return not (is_input and options.label) or typed.has_labels(options)


def _has_no_row(path: str) -> bool:
    """Whether it is one short line, which is no JSON: at most a header."""
    with Path(path).open("rb") as file:
        return bool(_BARE_LINE.fullmatch(file.read(_LONGEST_BARE_LINE + 3)))


def _is_model(path: str) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as zipped:
        return archive.DOCUMENT in zipped.namelist()
    return False


def _refusal(path: str, holds: str, options: Options) -> ValueError:
    names = "save", "model", "plot", "report", "out"
    flag = next(f"--{name}" for name in names if getattr(options, name) == path)
    return ValueError(
        f"{path} {holds} that would be lost. Name another {flag}, or pass --overwrite."
    )


@contextlib.contextmanager
def _scratch_folder() -> Iterator[None]:
    """For openpyxl's copy of the rows, which it deletes only at an orderly exit."""
    usual = tempfile.tempdir
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        tempfile.tempdir = folder
        try:
            yield
        finally:
            tempfile.tempdir = usual
