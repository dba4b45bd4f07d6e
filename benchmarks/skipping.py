"""A plugin of pytest that skips, and lists, the tests that this machine cannot run."""

import collections
import re

import jax
import pytest

OURS = "ssljax", "theory", "tests", "benchmarks"
ABOUT_A_CPU = "tests/runtime/", "tests/sharding/"
LACKS = {
    "cannot be downloaded": "a pretrained model",
    r"Number of devices \d+ must be >=": "more devices",
}


def want(error):
    """What was missing, if that caused this error."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name:
            package = error.name.partition(".")[0]
            return None if package in OURS else f"the package {package}"
        for pattern, thing in LACKS.items():
            if re.search(pattern, str(error)):
                return thing
        error = error.__cause__ or error.__context__
    return None


def pytest_runtest_setup(item):
    if item.nodeid.startswith(ABOUT_A_CPU) and jax.default_backend() != "cpu":
        pytest.skip("for want of a CPU as the device")


def skip_if_wanting(report, call):
    if report.failed and call.excinfo and (thing := want(call.excinfo.value)):
        report.outcome = "skipped"
        report.longrepr = report.fspath, 1, f"Skipped: for want of {thing}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return skip_if_wanting(report, getattr(report, "call", None))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    return skip_if_wanting((yield), call)


def pytest_terminal_summary(terminalreporter):
    files = collections.defaultdict(set)
    for report in terminalreporter.stats.get("skipped", []):
        files[report.longrepr[2].removeprefix("Skipped: ")].add(report.fspath)
    for reason, names in sorted(files.items()):
        terminalreporter.line(f"Skipped {reason}, in {', '.join(sorted(names))}")
