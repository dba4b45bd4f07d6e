"""The steps that every fit on labels of one class a row goes through."""

from typing import NamedTuple

from tqdm import tqdm

from ssljax.auto import report
from ssljax.auto.assembly import assemble
from ssljax.auto.candidates import list_candidates
from ssljax.auto.crossfit import Findings, cross_fit
from ssljax.auto.model import AutoFit
from ssljax.auto.problem import Problem
from ssljax.auto.weighing import Blend, weigh


class Solution(NamedTuple):
    """How the candidates did, and their mixture."""

    findings: Findings
    blend: Blend


def solve(problem: Problem, bar: tqdm) -> Solution:
    """List the candidates, cross-fit each, and weigh them."""
    findings = cross_fit(problem, list_candidates(problem), bar)
    return Solution(findings, weigh(problem, findings))


def fit_labels(problem: Problem, bar: tqdm) -> AutoFit:
    """`Auto` with no other supervision."""
    findings, blend = solve(problem, bar)
    model = assemble(problem, blend)
    predicted = report.predictions(problem, model, blend.proba)
    told = report.explanation(problem, findings, blend, predicted)
    held = findings.judge.held
    return report.finished(problem, model, predicted, told, held, blend.held_out)
