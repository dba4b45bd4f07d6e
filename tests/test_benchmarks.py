"""The benchmarks load, and the manual's commands for them are valid."""

import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks import __main__ as entry
from benchmarks import datasets, labels, report, skipping, stand_ins

DOCS = Path(__file__).parents[1] / "docs"
COMMANDS = [
    command
    for page in ("figures.md", "benchmarks.md")
    for command in re.findall(
        r"python -m benchmarks (?!NAME)([^`\n]+)", (DOCS / page).read_text("utf-8")
    )
]


def test_every_benchmark_is_listed_and_parses_its_arguments(tmp_path, capsys):
    entry.main()
    listed = re.findall(r"^  (\S+) +\S", capsys.readouterr().out, re.MULTILINE)
    assert listed == list(entry.TOPIC_OF)
    for name in listed:
        _, keywords = entry.parse(name, [str(tmp_path)])
        assert keywords in ({}, {"folder": tmp_path})


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_gives_valid_commands(command, tmp_path):
    name, *arguments = shlex.split(command)
    given = [str(tmp_path) if word == "DATA" else word for word in arguments]
    _, keywords = entry.parse(name, given)
    assert ("folder" in keywords) == ("DATA" in arguments)


def test_options_get_the_types_of_their_defaults(tmp_path):
    options = "--draws", "2", "--skewed", "--labels-per-class", "1", "5"
    _, keywords = entry.parse("em", [str(tmp_path), *options])
    expected = {"draws": 2, "skewed": True, "labels_per_class": [1, 5]}
    assert keywords == expected | {"folder": tmp_path}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: DATA"),
        (["missing"], "missing is no folder"),
        ([".", "--sets", "bank"], "invalid choice: 'bank'"),
        ([".", "--draws", "0"], "1 or more"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit):
        entry.parse("senses", arguments)
    assert message in capsys.readouterr().err


def test_the_loaders_read_the_made_up_folder(tmp_path):
    stand_ins.write(tmp_path, 0.002)
    vectors, y, *_ = datasets.newsgroups_vectors(tmp_path)
    assert vectors.shape == (len(y), 384)
    assert len(datasets.treebank(tmp_path, "ewt")("train").tokens) == 25
    assert datasets.images(tmp_path, "mnist")[0].shape == (120, 28, 28)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (lambda: __import__("no_such_peer.part"), "the package no_such_peer"),
        (lambda: __import__("ssljax.no_such_module"), None),
        (lambda: jax.make_mesh((999,), ("rows",)), "more devices"),
        (lambda: 1 / 0, None),
    ],
)
def test_a_failure_is_excused_only_by_what_the_machine_lacks(cause, expected):
    error = RuntimeError()
    try:
        cause()
    except Exception as first:
        error.__cause__ = first
    assert skipping.want(error) == expected


def test_the_spread_is_the_standard_deviation_of_a_sample():
    assert report.percent([0.1, 0.2, 0.3]) == "20.0 ± 10.0"
    assert report.percent([0.25], signed=True) == "+25.0"


def test_a_draw_has_the_labels_that_were_asked_for():
    y = np.arange(30) % 2
    assert np.bincount(y[labels.per_class(y, (3, 9), 0)]).tolist() == [3, 9]
    first = labels.first_of_each(y, np.array([7, 4, 9, 1, 2, 0]), 2)
    assert np.flatnonzero(first).tolist() == [2, 4, 7, 9]
