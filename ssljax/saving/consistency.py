"""Checks that the fields of a loaded object agree with each other."""

from typing import Any

import jax
import numpy as np

from ssljax.auto.model import AutoModel
from ssljax.auto.novelty import CenteredAutoModel, ClassCenters
from ssljax.core.encoders import ColumnNames
from ssljax.core.model import Model
from ssljax.features.forms import Scaled
from ssljax.features.projection import Projection
from ssljax.features.scaling import Standardize, TfIdf
from ssljax.features.selection import Selection
from ssljax.saving.fields import require
from ssljax.saving.tracing import check_logits
from ssljax.semi.mixture import MixtureModel
from ssljax.semi.tri_training import VotingModel
from ssljax.semi.views import MultiViewModel
from ssljax.shift.label_shift import PriorShiftModel
from ssljax.shift.subspaces import SubspaceEnsemble, SubspaceModel
from ssljax.supervised.decision_list import DecisionListModel
from ssljax.supervised.forest import ForestModel


def one_view(saved: Model) -> None:
    require(len(saved.schema.columns) == 1, "columns must hold one width.")


def _check_part(name: str, part: Model, classes: int, columns: tuple[int, ...]) -> None:
    found = len(part.classes), part.schema.columns
    require(
        found == (classes, columns),
        f"{name} must have {classes} classes and columns {columns}, got {found}.",
    )


def check_decision_list(saved: DecisionListModel) -> None:
    one_view(saved)
    require(
        max(saved.seeds, default=0) < saved.schema.columns[0], "a seed is no column."
    )


def check_forest(saved: ForestModel) -> None:
    one_view(saved)
    feature, children = np.asarray(saved.feature), np.asarray(saved.children)
    size = feature.shape[-1]
    require(
        0 <= feature.min() <= feature.max() < saved.schema.columns[0],
        "a feature is no column.",
    )
    are_nodes = children.shape[-1] == 2 and 0 <= children.min() <= children.max() < size
    require(are_nodes, "a child is no node.")


def check_mixture(saved: MixtureModel) -> None:
    require(len(saved.sizes) == len(saved.classes), "sizes needs one for each class.")
    _check_part("components", saved.components, sum(saved.sizes), saved.schema.columns)


def check_voting(saved: VotingModel) -> None:
    for part in saved.parts:
        _check_part("each part", part, len(saved.classes), saved.schema.columns)


def check_multi_view(saved: MultiViewModel) -> None:
    widths, count = saved.schema.columns, len(saved.parts)
    if saved.column_view is not None:
        one_view(saved)
        even = np.sort(np.arange(widths[0]) % count)
        is_even = (np.sort(np.asarray(saved.column_view)) == even).all()
        require(is_even, "column_view must deal the columns evenly to the parts.")
        widths = tuple(np.bincount(even).tolist())
    require(len(widths) == count, "parts must hold one model for each view.")
    for part, width in zip(saved.parts, widths, strict=True):
        _check_part("a view's part", part, len(saved.classes), (width,))


def check_base(saved: SubspaceModel | PriorShiftModel) -> None:
    _check_part("base", saved.base, len(saved.classes), saved.schema.columns)


def check_ensemble(saved: SubspaceEnsemble) -> None:
    require(type(saved.members) is SubspaceModel, "members must be a subspace model.")
    _check_part("members", saved.members, len(saved.classes), saved.schema.columns)
    lanes = np.shape(saved.members.status)
    require(lanes and lanes[:-1] == np.shape(saved.status), "members has other axes.")


def check_pivots(saved: Any) -> None:
    for numbers in saved.pivot_columns, getattr(saved, "heir_columns", -1):
        is_column = (np.min(numbers) >= -1) & (
            np.max(numbers) < sum(saved.schema.columns)
        )
        require(is_column, "a pivot or an heir is no column.")
    check_logits(saved)


def check_auto(saved: AutoModel) -> None:
    one_view(saved)
    is_scaling = isinstance(saved.scaling, TfIdf | Standardize | Scaled | None)
    require(is_scaling, "scaling is of no known kind.")
    if saved.columns is not None:
        check_selection(Selection(saved.columns, saved.schema.columns[0]))
    is_needed = saved.projection is not None or "reduced" in saved.inputs
    is_known = type(saved.projection) is Projection
    require(is_known or not is_needed, "projection is of no known kind.")
    count = len(saved.weights)
    require(
        len(saved.members) == len(saved.inputs) == count, "a member lacks a weight."
    )
    check_logits(saved)


def check_centered_auto(saved: CenteredAutoModel) -> None:
    check_auto(saved)
    for part in saved.centers:
        is_known = type(part) is ClassCenters and type(part.scaling) in (
            TfIdf,
            Standardize,
        )
        require(is_known, "centers are of no known kind.")
        width = saved.schema.columns[0]
        if part.columns is not None:
            check_selection(Selection(part.columns, width))
            width = len(part.columns)
        sizes = {len(leaf) for leaf in jax.tree.leaves((part.centers, part.scaling))}
        require(sizes == {width}, f"centers must be of {width} columns.")


def check_names(saved: ColumnNames) -> None:
    for view in filter(None, saved.names):
        require(set(map(type, view)) == {str}, "a column's name must be text.")


def check_selection(saved: Selection) -> None:
    bounded = np.r_[-1, saved.columns, saved.num_columns]
    require((np.diff(bounded) > 0).all(), "columns must ascend, within num_columns.")


def unchecked(saved: Any) -> None:
    """Its constructor, or the model that holds it, checks the rest."""


def check_by_tracing(saved: Any) -> None:
    if isinstance(saved, Model):
        check_logits(saved)
