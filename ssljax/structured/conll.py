"""CoNLL-U and CoNLL-U Plus files. Every cell is kept as text, to be written back."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import conllu
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_id_value, parse_int_value

from ssljax._base import streams
from ssljax._base.files import write_atomically
from ssljax._base.types import FilePath
from ssljax.structured.sentences import tree_fault

_STANDARD = tuple(name.upper() for name in DEFAULT_FIELDS)
_BLANK, _ROOT = "_", "root"
_DECLARATION = re.compile(r"#\s*global\.columns\s*=(.*)")
_TEXT_COMMENT = re.compile(r"#\s*text\s*=")
# A spreadsheet fills comments and blank lines with tabs, and quotes some cells.
_FILLED_LINE = re.compile(r'^("?#.*)?\t\t+$', re.MULTILINE)
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"\t\n]|"")+)"(?![^\t\n])')

_Row = dict[str, str]


class Origin(NamedTuple):
    """What a file said of a sentence.

    Attributes:
        text: Its lines.
        column: Where its tags came from.
        declared: The columns that a CoNLL-U Plus file names, or `None`.
        after: The comments that end the file, for its last sentence.
    """

    text: str
    column: str
    declared: tuple[str, ...] | None = None
    after: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.declared or _STANDARD


class Sentence(NamedTuple):
    """One entry of each field of a `Treebank`."""

    tokens: tuple[str, ...]
    tags: tuple[str | None, ...] | None
    heads: tuple[int | None, ...] | None
    origin: Origin | None


def read(path: FilePath, column: str) -> Iterator[Sentence]:
    """The sentences of a file, with the tags of `column`."""
    for number, origin in enumerate(_origins(_text_of(path), column.upper()), 1):
        try:
            sentence = _sentence(origin)
        except (ParseException, ValueError) as error:
            lines = origin.text.split("\n")
            name = next((line for line in lines if "sent_id" in line), lines[0])
            raise ValueError(
                f"Cannot read {path}: in sentence {number} ({name[:80]!r}), {error}"
            ) from error
        yield sentence


def write(path: FilePath, sentences: Sequence[Sentence]) -> None:
    """Write the sentences, with all else that their own files said of them."""
    declared = _columns_to_declare(sentences)
    with (
        write_atomically(path) as raw,
        streams.through_compression(raw, path, "wb") as file,
    ):
        if declared:
            file.write(f"# global.columns = {' '.join(declared)}\n".encode())
        for number, sentence in enumerate(sentences, 1):
            try:
                file.write(_text(sentence, declared or _STANDARD).encode())
            except ValueError as error:
                raise ValueError(
                    f"Cannot write {path}: in sentence {number}, {error}"
                ) from error


def _text_of(path: FilePath) -> str:
    with (
        Path(path).open("rb") as raw,
        streams.through_compression(raw, path, "rb") as stream,
        io.TextIOWrapper(stream, "utf-8") as file,
    ):
        try:
            # Files that were joined have a byte order mark each.
            text = "".join(line.removeprefix("\ufeff") for line in file)
        except UnicodeDecodeError as error:
            raise ValueError(
                f"Cannot read {path}: it is not UTF-8 text. {streams.TEXT_REMEDY}"
            ) from error
        except streams.DECOMPRESSION_ERRORS as error:
            streams.raise_read_error(path, "as CoNLL-U", error)
    if _FILLED_LINE.search(text):
        return _QUOTED_CELL.sub(lambda cell: cell[1].replace('""', '"'), text)
    return text


def _origins(text: str, column: str) -> list[Origin]:
    """Each sentence's lines, after any comments that stand apart above it."""
    origins: list[Origin] = []
    lines, origin = [], Origin("", column)
    for block in conllu.parse_sentences(io.StringIO(text)):
        has_row = False
        for line in block.split("\n"):
            if declaration := _DECLARATION.match(line.lstrip()):
                origin = origin._replace(declared=tuple(declaration[1].split()))
            elif _is_comment(line, origin.columns):
                lines.append(line.strip(" \t"))
            else:
                lines.append(line)
                has_row = True
        if has_row:
            origins.append(origin._replace(text="\n".join(lines)))
            lines = []
    if origins:
        origins[-1] = origins[-1]._replace(after=_joined(lines))
    return origins


def _is_comment(line: str, columns: Sequence[str]) -> bool:
    """Where the words come first, one of them may start with #."""
    may_be_row = (
        columns[0] != "ID" and line.rstrip().count("\t") + 1 == len(columns) > 1
    )
    return line.lstrip().startswith("#") and not may_be_row


def _parts(origin: Origin) -> tuple[list[str], list[_Row]]:
    """The comments and the rows."""
    columns, lines = origin.columns, origin.text.split("\n")
    if "FORM" not in columns or len({*columns}) < len(columns):
        raise ValueError(
            f"global.columns names {' '.join(columns):.200}. It needs FORM, for the "
            "words, and each name only once."
        )
    return (
        [line for line in lines if _is_comment(line, columns)],
        [_row(line, columns) for line in lines if not _is_comment(line, columns)],
    )


def _row(line: str, columns: Sequence[str]) -> _Row:
    count, trimmed = len(columns), line.strip(" \t")
    cells = line.split("\t")
    cells = cells[:count] if not "".join(cells[count:]).strip() else cells
    if "\t" not in trimmed and len(cells) != count:  # An editor wrote spaces for tabs.
        cells = re.split(" {2,}", trimmed)
        cells = cells if len(cells) == count else re.split(" +", trimmed)
    if len(cells) != count:
        raise ValueError(
            f"the line {trimmed!r:.60} has {len(cells)} columns, not {count}. Put tabs "
            "between them, write _ in an empty one, and name any other set of columns "
            "in a first line such as '# global.columns = ID FORM UPOS'."
        )
    cells[-1] = cells[-1].rstrip(" ")
    return {
        name: (cell if name == "FORM" else cell.strip(" ")) or _BLANK
        for name, cell in zip(columns, cells, strict=True)
    }


def _words(rows: Iterable[_Row]) -> list[_Row]:
    """Without multi-word tokens (3-4) and empty nodes (5.1)."""
    return [
        row
        for row in rows
        if "ID" not in row or not isinstance(parse_id_value(row["ID"]), tuple)
    ]


def _head(word: _Row) -> int | None:
    try:
        return parse_int_value(word.get("HEAD", _BLANK))
    except ParseException:
        raise ValueError(
            f"{word['FORM']!r:.40} has the head {word['HEAD']!r:.40}. Write a word's "
            "number, 0 for the root, or _."
        ) from None


def _sentence(origin: Origin) -> Sentence:
    words = _words(_parts(origin)[1])
    if not words:
        raise ValueError("no line is a word. Remove any blank line within a sentence.")
    for number, word in enumerate(words, 1):
        if word.get("ID", str(number)) != str(number):
            raise ValueError(
                f"word {number} has the ID {word['ID']}. IDs count from 1, and a blank "
                "line ends each sentence."
            )
    heads = tuple(map(_head, words))
    if fault := tree_fault(heads):
        raise ValueError(fault)
    cells = (word.get(origin.column, _BLANK) for word in words)
    tags = tuple(None if cell == _BLANK else cell for cell in cells)
    return Sentence(tuple(word["FORM"] for word in words), tags, heads, origin)


def _columns_to_declare(sentences: Sequence[Sentence]) -> tuple[str, ...] | None:
    """If any came from CoNLL-U Plus: all their columns, and those for new labels."""
    if not any(each.origin and each.origin.declared for each in sentences):
        return None
    columns: dict[str, None] = {}
    for _, tags, heads, origin in sentences:
        origin = origin or Origin("", "UPOS", ("ID", "FORM"))
        needed = [origin.column] * bool(tags) + ["HEAD"] * bool(heads)
        columns |= dict.fromkeys([*origin.columns, *needed])
    return tuple(columns)


def _text(sentence: Sentence, columns: Sequence[str]) -> str:
    tokens, tags, heads, origin = sentence
    for cell in (*tokens, *filter(lambda tag: tag is not None, tags or ())):
        if not cell or {*cell} & {*"\t\n\r"}:
            raise ValueError(
                f"{cell!r:.40} is empty or holds a tab or a line break, which CoNLL-U "
                "does not allow."
            )
    if _BLANK in (tags or ()):
        raise ValueError("the tag '_' would be read as no tag. Rename it.")
    comments, rows = _what_still_holds(origin, tokens)
    words, unknown = _words(rows), (None,) * len(tokens)
    labels = zip(words, tokens, tags or unknown, strict=True)
    for number, (word, token, tag) in enumerate(labels, 1):
        word |= {"ID": str(number), "FORM": token}
        word[origin.column if origin else "UPOS"] = tag or _BLANK
    if tuple(map(_head, words)) != (heads or unknown):
        for word, head in zip(words, heads or unknown, strict=True):
            _attach(word, head)
        for row in rows:  # The enhanced graph builds on the whole tree.
            row["DEPS"] = _BLANK
    lines = ("\t".join(row.get(name, _BLANK) for name in columns) for row in rows)
    return _joined([*comments, *lines, ""]) + (origin.after if origin else "")


def _what_still_holds(
    origin: Origin | None, tokens: tuple[str, ...]
) -> tuple[list[str], list[_Row]]:
    """The file's comments and rows, unless these are the words of another sentence."""
    comments, rows = _parts(origin) if origin else ([], [])
    forms = tuple(word["FORM"] for word in _words(rows))
    if forms == tokens:
        return comments, rows
    alike = sum(a.lower() == b.lower() for a, b in zip(forms, tokens, strict=False))
    if len(forms) == len(tokens) <= 2 * alike:
        return [line for line in comments if not _TEXT_COMMENT.match(line)], rows
    return [], [{} for _ in tokens]


def _attach(word: _Row, head: int | None) -> None:
    """A relation holds only for its own head, and is `root` just where that is 0."""
    if head == 0:
        word["DEPREL"] = _ROOT
    elif head != _head(word) or word.get("DEPREL") == _ROOT:
        word["DEPREL"] = _BLANK
    word["HEAD"] = _BLANK if head is None else str(head)


def _joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
