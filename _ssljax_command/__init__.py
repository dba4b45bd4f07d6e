"""The arguments of the `ssljax` command. They are parsed before JAX is imported."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

_FORMATS = "csv, tsv, jsonl, parquet or xlsx"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ssljax: {message}. See {self.prog} --help.\n")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _kind(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write COLUMN=KIND, not {text!r}")
    return column.strip(), kind


def _add_files(command: argparse.ArgumentParser, sentences: str) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help=f"the rows: {_FORMATS}")
    add("--out", required=True, help="FILE's rows, with predicted and confidence added")
    add(
        "--sentences",
        nargs="?",
        const=True,
        default=False,
        metavar="NAME",
        help=sentences,
    )
    add(
        "--plot", metavar="P", help="draw class shares and confidences: png, svg or pdf"
    )
    add("--prefix", default="", help="put this before the new columns' names")
    add("--encoding", default="utf-8", help="of a text file, such as cp1252 or utf-16")
    add("--no-quotes", action="store_true", help="quotes in csv or tsv are plain text")
    add("--sheet", help="of a workbook; by default the first")


def parser() -> argparse.ArgumentParser:
    """Each subcommand names the module of `ssljax.cli` that runs it."""
    root = _Parser(
        prog="ssljax",
        description="Label the rows of a file from the few that have labels.",
    )
    commands: Any = root.add_subparsers(
        dest="command", metavar="COMMAND", required=True
    )

    about = "learn from the labeled rows of a file, and label all of its rows"
    label = commands.add_parser("label", help=about, description=about)
    add = label.add_argument
    add(
        "--label",
        metavar="COLUMN",
        help="empty where a row has no label",
    )
    _add_files(
        label, "add a pretrained text encoder: the default, a hub name or a folder"
    )
    add("--model", metavar="M", help="save the model, for ssljax predict")
    add(
        "--classes",
        type=_names,
        metavar="A,B,C",
        help="all the classes; with --sentences, no labels are needed",
    )
    add("--unlabeled", metavar="VALUE", help="a label that means no label, such as -1")
    add(
        "--kind",
        type=_kind,
        action="append",
        default=[],
        metavar="COLUMN=KIND",
        help="KIND is number, decimal-comma, category, date, text or ignore",
    )

    about = "label the rows of a file of any length with a saved model"
    predict = commands.add_parser("predict", help=about, description=about)
    predict.add_argument("model", metavar="M", help="from ssljax label --model")
    _add_files(predict, "download the model's text encoder, or name its folder")
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        return importlib.import_module("ssljax.cli.running").run(options)
    except KeyboardInterrupt:
        print("ssljax: interrupted.", file=sys.stderr)
        return 130
