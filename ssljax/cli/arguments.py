"""The command's flags. Nothing here imports JAX, so `--help` answers at once."""

import argparse
import contextlib
import dataclasses
import shlex
from collections.abc import Sequence
from typing import NoReturn

from ssljax._base.messages import Argument, Function, Message

_ROWS = "the rows: csv, tsv, json, jsonl, parquet or xlsx"
_MODEL = "from ssljax label --model"
_MODELS_ENCODER = "download the model's text encoder, or name its folder"


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of all subcommands, each under the name of the library's argument."""

    command: str
    file: str
    out: str = ""
    model: str = ""
    plot: str = ""
    population: str = ""
    report: str = ""
    save: str = ""
    prefix: str = ""
    probabilities: bool = False
    why: bool = False
    overwrite: bool = False
    label: str = ""
    unlabeled: Sequence[str] = ()
    classes: Sequence[str] | None = None
    votes: Sequence[str] = ()
    rules: str = ""
    multilabel: str = ""
    other: str | None = None
    aim: str | None = None
    kinds: Sequence[tuple[str, str]] = ()
    sentences: bool | str = False
    encoder: bool | str = False
    no_cache: bool = False
    encoding: str = "utf-8"
    no_quotes: bool = False
    quotes: bool = False
    header: int | None = None
    sheet: str | None = None
    count: int = 0
    seed: int = 0
    precision: float = 0.95
    coverage: float = 0.9
    confidence: float = 0.9
    recall: Sequence[tuple[str, float]] = ()
    per_class: bool = True
    stratified: bool = False


def parse(arguments: Sequence[str] | None) -> Options:
    """Read a command line; by default the program's. A wrong one ends the program."""
    return Options(**vars(_parser().parse_args(arguments)))


def in_flags(text: str | Argument | Function) -> str:
    """Words of the library, with flags and subcommands for what they name."""
    if isinstance(text, Message):
        return "".join(map(in_flags, text.parts))
    if isinstance(text, Function):
        return f"ssljax {text.name}"
    if not isinstance(text, Argument) or text.name not in Options.__annotations__:
        return str(text)
    flag = "--kind" if text.name == "kinds" else f"--{text.name}"
    if isinstance(text.value, dict):
        pairs = (shlex.quote(f"{key}={value}") for key, value in text.value.items())
        return " ".join(f"{flag} {pair}" for pair in pairs)
    return f"{flag} {shlex.quote(text.value)}" if isinstance(text.value, str) else flag


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ssljax: {message}. See {self.prog} --help.\n")


def _parser() -> _Parser:
    root = _Parser(
        prog="ssljax",
        description="Label the rows of a file from the few that have labels.",
    )
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, about: str) -> _Parser:
        # A flag that is left out gets its default from `Options`.
        return commands.add_parser(
            name, help=about, description=about, argument_default=argparse.SUPPRESS
        )

    about = "learn from the labeled rows of a file, and label all of its rows"
    label = command("label", about)
    _add_labels(label, required=False)
    _add_predictions(label)
    label.add_argument(
        "--model", metavar="M", help="save the model, for ssljax predict and audit"
    )
    _add_learning(label, "all the classes; with --sentences, no labels are needed")

    about = "label the rows of a file of any length with a saved model"
    predict = command("predict", about)
    predict.add_argument("model", metavar="M", help=_MODEL)
    _add_predictions(predict)
    _add_multilabel(predict, "what parts several labels in a cell; ; by default")
    _add_sentences(predict, _MODELS_ENCODER)
    _add_reading(predict)

    suggest = command("suggest", "mark the rows that are most worth a label")
    _add_choice(suggest, 20, "FILE's rows, with those numbered in a new column")
    suggest.add_argument("--aim", metavar="CLASS", help="look for more of one class")
    _add_learning(suggest, "all the classes, including any that have no label yet")

    draw = command("draw", "draw random unlabeled rows to check for an audit")
    _add_choice(draw, 150, "the drawn rows")
    draw.add_argument("--seed", type=int, help="another number gives other rows")
    about = "a model: draw more rows of its small classes, and that may be theirs"
    draw.add_argument("--stratify", dest="model", metavar="M", help=about)
    _add_sentences(draw, _MODELS_ENCODER)
    _add_reading(draw)

    _add_audit(command("audit", "say what can be trusted of a saved model"))
    about = "replace outputs even if that loses what was typed into them"
    for each in commands.choices.values():
        each.add_argument("--overwrite", action="store_true", help=about)
    return root


def _add_audit(parser: _Parser) -> None:
    add = parser.add_argument
    add("model", metavar="M", help=_MODEL)
    add("file", metavar="CHECKED", help="random rows, labeled and not trained on")
    _add_labels(parser)
    add("--population", metavar="FILE", help="the file that they were drawn from")
    for flag, about, default in [
        ("--precision", "of accepted rows", Options.precision),
        ("--coverage", "of the sets", Options.coverage),
        ("--confidence", "of each claim", Options.confidence),
    ]:
        add(flag, type=float, help=f"{about}; {default} by default")
    about = (
        "say which rows to read to find this share of a class; repeat it for several"
    )
    add("--recall", type=_recall, action="append", metavar="CLASS=0.9", help=about)
    about = "keep the promises over all rows, and not for each class"
    add("--overall", dest="per_class", action="store_false", help=about)
    about = "the rows are from ssljax draw --stratify, and have lost its column"
    add("--stratified", action="store_true", help=about)
    about = "save the model with these thresholds, for ssljax predict; it may be M"
    add("--save", metavar="M2", help=about)
    add("--out", help="FILE's rows, with predicted, confidence, accepted and possible")
    add("--plot", metavar="P", help="draw accuracy against confidence: png, svg or pdf")
    _add_handover(parser)
    _add_sentences(parser, _MODELS_ENCODER)
    _add_reading(parser)


def _add_choice(parser: _Parser, count: int, out: str) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=_ROWS)
    _add_labels(parser)
    add("--count", type=int, default=count, help=f"how many; {count} by default")
    add("--out", required=True, help=out)


def _add_predictions(parser: _Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=_ROWS)
    add("--out", required=True, help="FILE's rows, with predicted and confidence added")
    add(
        "--plot", metavar="P", help="draw class shares and confidences: png, svg or pdf"
    )
    _add_handover(parser)


def _add_handover(parser: _Parser) -> None:
    add = parser.add_argument
    add("--probabilities", action="store_true", help="add a column p_CLASS for each")
    add("--why", action="store_true", help="add the words that speak for each label")
    add("--report", metavar="R.html", help="write one page with the figures and plots")
    add("--prefix", help="put this before the new columns' names")


def _add_multilabel(parser: _Parser, about: str) -> None:
    parser.add_argument("--multilabel", nargs="?", const=";", metavar="SEP", help=about)


def _add_labels(parser: _Parser, *, required: bool = True) -> None:
    add = parser.add_argument
    about = "empty where a row has no label"
    add("--label", required=required, metavar="COLUMN", help=about)
    about = "a label that means no label, such as -1; repeat it for several"
    add("--unlabeled", action="append", metavar="VALUE", help=about)
    _add_multilabel(parser, "a cell may hold several labels, parted by SEP; or 'none'")


def _add_learning(parser: _Parser, classes: str) -> None:
    parser.add_argument("--classes", type=_names, metavar="A,B,C", help=classes)
    about = "a column of an annotator's or a model's answers; repeat it for several"
    parser.add_argument("--votes", action="append", metavar="COLUMN", help=about)
    about = "a file with the columns phrase and label, whose rules vote"
    parser.add_argument("--rules", metavar="RULES", help=about)
    about = "a class with no labeled row: that of rows which fit no other"
    parser.add_argument("--other", metavar="NAME", help=about)
    parser.add_argument(
        "--kind",
        dest="kinds",
        type=_kind,
        action="append",
        metavar="COLUMN=KIND",
        help="KIND is number, decimal-comma, category, date, text, image or ignore",
    )
    _add_sentences(
        parser, "add a pretrained text encoder: the default, a hub name or a folder"
    )
    _add_reading(parser)


def _add_sentences(parser: _Parser, use: str) -> None:
    parser.add_argument("--sentences", nargs="?", const=True, metavar="NAME", help=use)
    about = "likewise for the encoder of a column of the kind image"
    parser.add_argument("--encoder", nargs="?", const=True, metavar="NAME", help=about)
    about = "keep no programs or vectors in the cache, and take none from it"
    parser.add_argument("--no-cache", action="store_true", help=about)


def _add_reading(parser: _Parser) -> None:
    add = parser.add_argument
    add("--encoding", help="of a text file, such as cp1252 or utf-16")
    add("--header", type=_row, metavar="ROW", help="the row of names; 0 if none")
    add("--sheet", help="of a workbook; by default the first that has the columns")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--no-quotes", action="store_true", help="quotes in csv or tsv are plain text")
    add("--quotes", action="store_true", help="they always enclose a cell")


def _row(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"write a row's number or 0, not {text!r}")
    return int(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _recall(text: str) -> tuple[str, float]:
    label, equals, share = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if equals:
            return label.strip(), float(share.rstrip("%")) / (
                100 if "%" in share else 1
            )
    raise argparse.ArgumentTypeError(f"write CLASS=0.9, not {text!r}")


def _kind(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write COLUMN=KIND, not {text!r}")
    return column.strip(), kind
