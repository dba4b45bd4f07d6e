"""Step 5: the fit that users get, with `Auto`'s account of what it found."""

import dataclasses

import jax
import numpy as np
import scipy.sparse

from ssljax._base import rounding
from ssljax._base.messages import Argument, Function, Message
from ssljax._linalg import matrix
from ssljax.auto.classes import by_class
from ssljax.auto.crossfit import Findings
from ssljax.auto.fitting import Stage
from ssljax.auto.judge import Judge
from ssljax.auto.marks import find_mark
from ssljax.auto.model import (
    AutoFit,
    AutoModel,
    Explanation,
    Trial,
    predict_in_batches,
)
from ssljax.auto.outlook import Confidence, expected_accuracy
from ssljax.auto.problem import Problem
from ssljax.auto.sources import Source
from ssljax.auto.weighing import Blend
from ssljax.core.fit import Status
from ssljax.core.model import Model
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.profiles import Profile

FEWEST_HELD = 10  # With fewer, the interval would be most of 0 to 1.
_FEW_LABELS = 5
_LISTED = 5
ASK_FOR_MORE = Message(
    "Next, label the rows from ", Function("suggest"), ", and fit again."
)
_REMEDY = (
    "Next, take out whatever was added to rows in labeling them, or else label random "
    "rows, and fit again."
)
# The fields that a row is multiplied by, `[d, ...]`.
_BY_COLUMN = "weights", "log_word_proba", "basis", "centers"


def predictions(problem: Problem, model: Model, proba: np.ndarray) -> np.ndarray:
    """`proba` of the fitted rows, and the model's for the user's other rows."""
    data = problem.data
    predicted = np.zeros(data.targets.shape, data.targets.dtype)
    predicted[problem.rows] = proba
    if len(rest := np.setdiff1d(np.arange(data.num_rows), problem.rows)):
        predicted[rest] = predict_in_batches(model, matrix.to_host(data.x)[rest])
    return predicted


def finished(
    problem: Problem,
    model: AutoModel | MultilabelModel,
    predicted: np.ndarray,
    told: Explanation,
    held: np.ndarray | None = None,
    held_out: np.ndarray | None = None,
) -> AutoFit:
    """The fit, given the probabilities of any rows that were `held` out."""
    data, out_of_fold = problem.data, np.zeros_like(predicted)
    if held is not None:
        out_of_fold[problem.rows[held]] = held_out
    labeled = np.asarray(data.labeled)
    targets = np.where(labeled[:, None], data.targets, predicted)
    decision, profile = model.decide(targets[problem.rows]), None
    if blocks := data.encoder and data.encoder.steady_blocks:
        x, is_present = matrix.to_host(data.x), problem.weight > 0
        present = decision.take(is_present)
        profile = Profile.of(x[problem.rows[is_present]], blocks, present)
    found = by_class(problem, model, told, decision.chosen, held, held_out)
    return AutoFit(
        model=_compact(problem, model).replace(
            training_profile=profile,
            has_lone_label=data.has_lone_label,
            input_encoder=data.encoder,
            input_form=problem.selection,
        ),
        targets=jax.device_put(targets),
        status=jax.device_put(np.int32(Status.CONVERGED)),
        num_steps=jax.device_put(np.int32(0)),
        history={},
        explanation=dataclasses.replace(told, classes=tuple(found.items())),
        out_of_fold=jax.device_put(out_of_fold),
        labeled=jax.device_put(labeled & (np.asarray(data.weight) > 0)),
    )


def _compact(
    problem: Problem, model: AutoModel | MultilabelModel
) -> AutoModel | MultilabelModel:
    """With its weights of sparse columns rounded, so that its file is small."""
    sparse = {s.width for s in problem.sources if scipy.sparse.issparse(s.raw)}
    # The weights of a dense column may have to cancel its offset.
    widths = sparse - {
        s.width for s in problem.sources if isinstance(s.raw, np.ndarray)
    }

    def compact(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
        array = np.asarray(leaf)  # Typed as a file gives it back, for one program.
        is_weights = getattr(path[-1], "name", None) in _BY_COLUMN and array.ndim == 2
        if is_weights and len(array) in widths and array.size >= rounding.LEAST_SIZE:
            array = rounding.rounded(array)
        return jax.device_put(array)

    return jax.tree.map_with_path(compact, model)


def explanation(
    problem: Problem, findings: Findings, blend: Blend, predicted: np.ndarray
) -> Explanation:
    """The account of a blend. `predicted` is from `predictions`."""
    judge = findings.judge
    confidence = Confidence.of(problem, judge, blend, predicted)
    flaw = _flaw(problem, blend, confidence)
    helped, verdict = (None, "") if flaw else _verdict(problem, findings, blend)
    accuracy = None
    if reason := flaw or _want_of_labels(problem, judge):
        outlook = f"No accuracy can be given: {reason}."
    else:
        accuracy = expected_accuracy(problem, judge, blend, predicted, confidence)
        outlook = _outlook(problem, findings, *accuracy)
    is_scored = len(judge.held) > 0 and not problem.data.is_seeded and not flaw
    return Explanation(
        setting=_setting(problem, findings),
        trials=trials(findings, blend, is_scored=is_scored),
        proportions=tuple(
            zip(problem.data.classes, judge.shares.tolist(), strict=True)
        ),
        helped=helped,
        verdict=verdict,
        accuracy=accuracy,
        outlook=outlook,
        advice=_REMEDY if flaw else _advice(problem, judge, blend),
    )


def _flaw(problem: Problem, blend: Blend, confidence: Confidence) -> str:
    """How the labeled rows give their classes away, as the others do not; or `""`."""
    if problem.is_shifted or problem.data.is_seeded or not problem.labeled.any():
        return ""  # They are known to differ.
    if (column := find_mark(problem, blend.proba.argmax(1))) is not None:
        if problem.selection is not None:
            column = int(np.asarray(problem.selection.columns)[column])
        names = problem.data.feature_names
        return (
            "the labeled rows give their class away, as the unlabeled ones do not, "
            f"most of all by {repr(names[column]) if names else f'column {column}'}"
        )
    if confidence.has_collapsed:
        return (
            f"the model is {-100 * confidence.rise:.0f} points less sure of the "
            "unlabeled rows than of held-out labeled ones, so the two differ"
        )
    return ""


def _want_of_labels(problem: Problem, judge: Judge) -> str:
    """Why the labels cannot tell the accuracy; or `""`."""
    has_ties = _num_units(problem) < problem.labeled.sum()
    once = ", with copies and groups counted once" * bool(has_ties)
    reasons = {
        "rules gave the labels": problem.data.is_seeded,
        "the labels are from the source, and say little of the target": (
            judge.is_shifted
        ),
        "no row is labeled, and the class names stood in": not problem.labeled.any(),
        f"it takes {FEWEST_HELD} labels in classes that have two or more{once}": (
            judge.num_units < FEWEST_HELD
        ),
    }
    return next((text for text, holds in reasons.items() if holds), "")


def _num_units(problem: Problem) -> int:
    return len(np.unique(problem.units[problem.labeled]))


def trials(findings: Findings, blend: Blend, *, is_scored: bool) -> tuple[Trial, ...]:
    """One for each candidate."""
    judge, found = findings.judge, []
    has_unlabeled = bool(judge.unlabeled.any())
    for member, weight in zip(blend.members, blend.weights, strict=True):
        candidate = member.outcome.candidate
        trial = Trial(
            name=candidate.name,
            uses_unlabeled=candidate.stage > Stage.LABELS and has_unlabeled,
            accuracy=judge.accuracy(member.held_out) if is_scored else None,
            loss=judge.loss(member.held_out) if is_scored else None,
            weight=float(weight),
        )
        found.append(trial)
    for candidate in findings.failures:
        found.append(Trial(f"{candidate.name} (failed)", False, None, None, 0.0))
    return tuple(found)


def treatments(problem: Problem) -> str:
    """The rows, and what was done with their features."""
    labeled = problem.labeled.sum()
    unlabeled = np.count_nonzero(problem.weight) - labeled
    sentences = [f"Fitted on {labeled} labeled and {unlabeled} unlabeled rows."]
    sentences += [_treatment(s) for s in problem.sources if s.kind != "joint"]
    return " ".join(sentences)


def _setting(problem: Problem, findings: Findings) -> str:
    sentences = [treatments(problem), _graph_used(problem, findings)]
    if problem.names is not None:
        sentences.append("The class names counted as evidence.")
    if findings.judge.is_random:
        sentences.append("The labeled rows look like a random sample.")
    else:
        sentences.append("The labeled rows were not taken for a random sample.")
    return " ".join(sentences)


def _treatment(source: Source) -> str:
    treatments = {
        "table": "were standardized",
        "embeddings": "were taken as embeddings",
        "words": "got tf-idf" if source.are_whole else "got unit length",
    }
    if source.is_inner:
        return "The encoder's inner layers were tried too."
    return f"{source.width} features {treatments[source.kind]}."


def _graph_used(problem: Problem, findings: Findings) -> str:
    is_given = problem.data.graph is not None
    if not findings.connected:
        return "The data's graph was not used." if is_given else "No graph was built."
    if is_given:
        return (
            "The graph is the data's own. It informs fit.targets and the scores below, "
            "but new rows are labeled by their features alone, perhaps far worse."
        )
    neighbors = findings.connected[0].neighbors
    return f"The graph is that of the {neighbors} nearest neighbors."


def _verdict(
    problem: Problem, findings: Findings, blend: Blend
) -> tuple[bool | None, str]:
    """Whether the unlabeled rows helped, and the same in words."""
    judge, shares = findings.judge, findings.judge.row_shares
    supervised = [m for m in blend.members if m.outcome.candidate.stage == Stage.LABELS]
    if problem.data.is_seeded:
        return None, (
            "The labels came from seed rules, so there is no true label to score "
            "against."
        )
    has_names = problem.names is not None
    if not judge.unlabeled.any():
        if has_names and judge.weight[~problem.labeled].any():
            return None, "Unlabeled rows served only to match the class names to rows."
        return None, "No unlabeled rows were used, so the model is supervised."
    if not len(shares) or not supervised:
        return None, (
            "For want of labels, there is no evidence that unlabeled data helped."
        )
    if len(supervised) == len(blend.members):
        if findings.failures:
            return None, "No learner that uses unlabeled data could be fitted."
        return False, (
            "Unlabeled data did not seem to help: trees on the labels alone were so "
            "far ahead that the learners that use it were skipped."
        )
    best = max(supervised, key=lambda member: judge.accuracy(member.held_out))
    helped = judge.is_better(blend.held_out, best.held_out)
    return helped, (
        f"Unlabeled data{' and class names' * has_names} "
        f"{'seemed' if helped else 'did not seem'} to help. On "
        f"{judge.num_units} held-out labels{' of the source' * judge.is_shifted} the "
        f"model scores {judge.accuracy(blend.held_out):.0%}, and the best learner from "
        f"the labels alone {judge.accuracy(best.held_out):.0%}."
    )


def _outlook(
    problem: Problem, findings: Findings, rate: float, low: float, high: float
) -> str:
    """The expected accuracy in words."""
    judge = findings.judge
    text = (
        f"Expect an accuracy of about {rate:.0%}, and likely {low:.0%} to {high:.0%}, "
        "if the labeled rows are typical of their classes. Always choosing the "
        f"commonest class would give {judge.shares.max():.0%}."
    )
    if (units := _num_units(problem)) < (labeled := problem.labeled.sum()):
        text += f" As copies or groups, the {labeled} labels count as {units}."
    if (is_untested := judge.is_untested).any():
        text += (
            f" The test leaves out the rows of {listed(problem, is_untested)}, for "
            "want of two labels; the range allows that the model fails on them."
        )
    if problem.data.graph is not None and findings.connected:
        text += " That is for the rows of the graph; new rows may do far worse."
    return text


def _advice(problem: Problem, judge: Judge, blend: Blend) -> Message:
    counts = _counts(problem)
    chosen = np.bincount(blend.proba.argmax(1)[judge.unlabeled], minlength=len(counts))
    if judge.is_shifted or problem.data.is_seeded or not counts.any():
        rows = "random rows of the target" if judge.is_shifted else "random rows"
        advice = Message(
            f"Next, label 50 {rows} to measure the model with ", Function("audit"), "."
        )
    elif judge.unlabeled.any() and not chosen.all():
        advice = Message(
            f"No unlabeled row was given to {listed(problem, chosen == 0)}. Next, "
            "label more of those."
        )
    elif (counts < _FEW_LABELS).any():
        advice = Message(
            f"Next, label more rows of {listed(problem, counts < _FEW_LABELS)}."
        )
    elif judge.weight[~problem.labeled].any():
        advice = ASK_FOR_MORE
    else:
        advice = Message("Next, add more rows, with labels or without, and fit again.")
    if (is_unmet := (judge.counts == 0) & (chosen == 0)).any():  # Votes may bring one.
        never = listed(problem, is_unmet)
        advice = Message(
            f"For want of a label, the model never predicts {never}. ", advice
        )
    return with_encoder_advice(problem, advice)


def with_encoder_advice(problem: Problem, advice: Message) -> Message:
    """For texts that were read without a pretrained encoder."""
    kinds = {b.kind for b in problem.data.blocks if not b.is_of_pictures}
    if "counts" in kinds and "embeddings" not in kinds:
        advice = Message(
            advice,
            " A pretrained encoder (",
            Argument("sentences", True),
            ") usually helps on text.",
        )
    return advice


def _counts(problem: Problem) -> np.ndarray:
    """The labels that the user gave each class, with copies counted once."""
    return ((problem.labeled / problem.repeats) @ problem.targets).round(3)


def listed(problem: Problem, mask: np.ndarray) -> str:
    """Some classes in words, those with the fewest labels first."""
    order = np.argsort(_counts(problem), kind="stable")
    names = [repr(problem.data.classes[c]) for c in order if mask[c]]
    more = f" and {len(names) - _LISTED} more" if names[_LISTED:] else ""
    return ", ".join(names[:_LISTED]) + more
