"""The classes that a file may name, and the fields that it holds for each.

The names and fields here are the file format. To change one, add a step to
`migrations`. A new model needs only `Kind.of("name", Class)` in `LIBRARY_KINDS`; list
its fields with rules where tracing its `logits` would not show a damaged file.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from ssljax.auto.model import AutoModel
from ssljax.auto.novelty import CenteredAutoModel, ClassCenters
from ssljax.core.encoders import ColumnNames
from ssljax.core.model import JointModel, Model
from ssljax.embeddings.vectors import WordVectors
from ssljax.features.forms import Ranges, Scaled
from ssljax.features.projection import Projection
from ssljax.features.scaling import Standardize, TfIdf
from ssljax.features.selection import Selection
from ssljax.neural.gradient import GradientModel
from ssljax.saving import consistency, encoders, structured
from ssljax.saving.fields import (
    Array,
    Rule,
    anything,
    each,
    integer,
    model,
    one_of,
)
from ssljax.semi.mixture import MixtureModel
from ssljax.semi.modified_yarowsky import FeatureVoteModel
from ssljax.semi.propagation import GraphModel
from ssljax.semi.tri_training import VotingModel
from ssljax.semi.views import MultiViewModel
from ssljax.shift.adapted_scl import AdaptedSCLModel
from ssljax.shift.label_shift import PriorShiftModel
from ssljax.shift.scl import SCLModel
from ssljax.shift.subspaces import SubspaceEnsemble, SubspaceModel
from ssljax.supervised.decision_list import DecisionListModel
from ssljax.supervised.forest import ForestModel
from ssljax.supervised.gaussian_naive_bayes import GaussianNaiveBayesModel
from ssljax.supervised.knn import KNNModel
from ssljax.supervised.linear import LinearModel
from ssljax.supervised.naive_bayes import BernoulliNaiveBayesModel, NaiveBayesModel


@dataclasses.dataclass(frozen=True)
class Kind:
    """A class as files know it.

    Attributes:
        name: Its name in a file.
        cls: The class.
        rules: Its fields, apart from those that every model has.
        check: Checks what involves several fields, once each has passed its rule.
    """

    name: str
    cls: type
    rules: Mapping[str, Rule]
    check: Callable[[Any], None] = consistency.one_view

    @classmethod
    def of(cls, name: str, record: type) -> "Kind":
        """A kind with the fields of its class, checked by tracing if a model."""
        names = [field.name for field in dataclasses.fields(record) if field.init]
        if issubclass(record, Model):
            inherited = {field.name for field in dataclasses.fields(Model)}
            names = [field for field in names if field not in inherited]
        return cls(
            name, record, dict.fromkeys(names, anything), consistency.check_by_tracing
        )

    @property
    def is_users(self) -> bool:
        """Whether it came from `register_model`."""
        return "." in self.name


_PRIOR = {"prior": Array("K"), "prior_alpha": Array()}
_LINEAR = {
    "weights": Array("d K"),
    "intercept": Array("K"),
    "sharpness": Array(),
    "seen": Array("K", "booleans"),
}
_FLAG = one_of(False, True)
_NEIGHBORS: dict[str, Rule] = {
    "x": Array("n d", sparse=True),
    "votes": Array("n K"),
    "prior": Array("K"),
    "k": integer(1),
    "metric": one_of("euclidean", "cosine"),
}
_WORD_FIELDS = (
    "words",
    "vectors",
    "counts",
    "contexts",
    "context_vectors",
    "word_biases",
    "context_biases",
    "metric",
    "score",
)

_AUTO_FIELDS: dict[str, Rule] = {
    "scaling": anything,
    "projection": anything,
    "members": each(model()),
    "inputs": each(one_of("raw", "scaled", "reduced", "views")),
    "sharpness": Array("members"),
    "weights": Array("members"),
    "offsets": Array("members K", optional=True),
    "columns": Array("kept", "integers", optional=True),
    "hint": anything,
    "slope": Array(optional=True),
}

LIBRARY_KINDS = (
    Kind(
        "naive_bayes",
        NaiveBayesModel,
        {
            **_PRIOR,
            "log_word_proba": Array("d K"),
            "alpha": Array(),
            "document_length": Array(optional=True),
        },
    ),
    Kind(
        "bernoulli_naive_bayes",
        BernoulliNaiveBayesModel,
        {
            **_PRIOR,
            "log_present": Array("d K"),
            "log_absent": Array("d K"),
            "alpha": Array(),
        },
    ),
    Kind(
        "gaussian_naive_bayes",
        GaussianNaiveBayesModel,
        {
            **_PRIOR,
            "mean": Array("d K"),
            "variance": Array("d K"),
            "floor": Array(),
            "column_floor": Array("d", optional=True),
        },
    ),
    Kind("linear", LinearModel, _LINEAR),
    Kind(
        "decision_list",
        DecisionListModel,
        {
            "theta": Array("d K"),
            "counts": Array("d"),
            "prior": Array("K"),
            "seeds": each(integer(0), at_least=0),
        },
        consistency.check_decision_list,
    ),
    Kind("knn", KNNModel, {**_NEIGHBORS, "weighting": one_of("uniform", "distance")}),
    Kind.of("gradient", GradientModel),
    Kind(
        "forest",
        ForestModel,
        {
            "feature": Array("trees nodes", "integers"),
            "threshold": Array("trees nodes"),
            "children": Array("trees nodes sides", "integers"),
            "shares": Array("trees nodes K"),
        },
        consistency.check_forest,
    ),
    Kind(
        "mixture",
        MixtureModel,
        {"components": model(JointModel), "sizes": each(integer(1))},
        consistency.check_mixture,
    ),
    Kind(
        "feature_vote",
        FeatureVoteModel,
        {
            "theta": Array("d K"),
            "slopes": Array("d K"),
            "averages": _FLAG,
        },
    ),
    Kind("graph", GraphModel, _NEIGHBORS),
    Kind("voting", VotingModel, {"parts": each(model())}, consistency.check_voting),
    Kind(
        "multi_view",
        MultiViewModel,
        {
            "parts": each(model(), at_least=2),
            "column_view": Array("d", "integers", optional=True),
        },
        consistency.check_multi_view,
    ),
    Kind(
        "scl",
        SCLModel,
        {
            "base": model(),
            "projection": Array("d dim"),
            "center": Array("d"),
            "pivot_columns": Array("pivots", "integers"),
            "pivot_loadings": Array("dim pivots"),
            "frequencies": Array("domains d"),
            "nonnegative": _FLAG,
        },
        consistency.check_pivots,
    ),
    Kind(
        "adapted_scl",
        AdaptedSCLModel,
        {
            **_LINEAR,
            "pivot_columns": Array("pivots", "integers"),
            "heir_columns": Array("pivots heirs", "integers"),
        },
        consistency.check_pivots,
    ),
    Kind(
        "subspace",
        SubspaceModel,
        {"base": model(), "mask": Array("d", "booleans")},
        consistency.check_base,
    ),
    Kind(
        "prior_shift",
        PriorShiftModel,
        {"base": model(), "slope": Array(), "offsets": Array("K")},
        consistency.check_base,
    ),
    Kind(
        "subspace_ensemble",
        SubspaceEnsemble,
        {"members": anything},
        consistency.check_ensemble,
    ),
    Kind(
        "tf_idf", TfIdf, {"idf": Array("d"), "sublinear": _FLAG}, consistency.unchecked
    ),
    Kind(
        "standardize",
        Standardize,
        {"center": Array("d"), "factor": Array("d")},
        consistency.unchecked,
    ),
    Kind(
        "projection",
        Projection,
        {
            "basis": Array("d rank"),
            "center": Array("rank"),
            "factor": Array(),
            "unit_length": _FLAG,
        },
        consistency.unchecked,
    ),
    Kind(
        "auto",
        AutoModel,
        _AUTO_FIELDS,
        consistency.check_auto,
    ),
    Kind(
        "centered_auto",
        CenteredAutoModel,
        {**_AUTO_FIELDS, "centers": each(anything)},
        consistency.check_centered_auto,
    ),
    Kind(
        "class_centers",
        ClassCenters,
        {
            "columns": Array("d", "integers", optional=True),
            "scaling": anything,
            "centers": Array("d classes"),
            "usual": Array(),
            "factor": Array(),
        },
        consistency.unchecked,
    ),
    Kind(
        "column_names", ColumnNames, {"names": each(anything)}, consistency.check_names
    ),
    Kind(
        "selection",
        Selection,
        {"columns": Array("kept", "integers"), "num_columns": integer(1)},
        consistency.check_selection,
    ),
    Kind.of("scaled", Scaled),
    Kind.of("ranges", Ranges),
    *(Kind(name, *kind, encoders.check) for name, kind in encoders.FIELDS.items()),
    *(Kind(name, *kind, structured.check) for name, kind in structured.FIELDS.items()),
    Kind(
        "word_vectors",
        WordVectors,
        dict.fromkeys(_WORD_FIELDS, anything),
        consistency.unchecked,
    ),
)

BY_NAME = {kind.name: kind for kind in LIBRARY_KINDS}
BY_CLASS = {kind.cls: kind for kind in LIBRARY_KINDS}


def register_model(cls: type, name: str) -> None:
    """Let `save` and `load` handle a class of your own. Call it before either.

    Args:
        cls: A `pytree` class: a `Model`, or a record that one holds. Its fields may
            hold arrays, sparse matrices, registered classes, and plain values, alone
            or in tuples, lists and dicts. `load` passes them to its constructor.
        name: What files call it, for as long as you keep them: two or more words
            joined by dots, such as `"mylab.centroid"`. The library's own names have
            no dot, so they never clash with yours.

    Raises:
        ValueError: If the name belongs to another class, or the class has another name.
    """
    if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        raise TypeError(
            f"cls must be a class made with ssljax.core.pytree, got {cls!r}."
        )
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+(\.[\w-]+)+", name):
        raise ValueError(
            f'name must be words joined by dots, as in "mylab.centroid"; got {name!r}.'
        )
    if cls in BY_CLASS and BY_CLASS[cls].name != name:
        raise ValueError(f"{cls.__name__} is already saved as {BY_CLASS[cls].name!r}.")
    # A notebook cell that runs again makes a new class with the old one's name.
    other = BY_NAME[name].cls if name in BY_NAME else cls
    if (other.__module__, other.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"{name!r} already names {other!r}. Choose another name.")
    BY_NAME[name] = BY_CLASS[cls] = Kind.of(name, cls)
