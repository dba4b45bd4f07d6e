"""How far a row lies from every class that `Auto` knows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.numerics import full_precision, safe_divide
from ssljax._base.pytree import pytree
from ssljax._linalg import batch, matrix, narrowing
from ssljax._linalg.matrix import Matrix
from ssljax._runtime import programs
from ssljax.auto.forms import Forms
from ssljax.auto.model import AutoModel
from ssljax.auto.search import Search
from ssljax.auto.sources import is_for_distances
from ssljax.features.scaling import Standardize, TfIdf


@pytree
class ClassCenters:
    """The classes' means in one group of columns.

    Attributes:
        columns: Their numbers, or `None` for all.
        scaling: What gives them one unit. Under `TfIdf`, only angles count.
        centers: `[d, classes]`, for the classes that have any rows.
        usual: The mean distance of the training rows from their nearest center.
        factor: One over the standard deviation of those distances.
    """

    stored_as = "class_centers"

    columns: jax.Array | None = stored.integers("d")
    scaling: TfIdf | Standardize
    centers: jax.Array = stored.reals("d classes")
    usual: jax.Array = stored.reals()
    factor: jax.Array = stored.reals()

    @classmethod
    def of(cls, forms: Forms, mass: np.ndarray, weight: np.ndarray) -> "ClassCenters":
        """From each row's `mass` in each class, `[n, classes]`, and its weight."""
        rows = forms.on_host("scaled")
        centers = rows.T @ (mass / mass.sum(0)).astype(rows.dtype)
        if isinstance(forms.scaling, TfIdf):
            centers = safe_divide(centers, np.linalg.norm(centers, axis=0), np)
        distances = _distances(rows, centers, forms.scaling)
        usual = np.average(distances, weights=weight)
        spread = np.sqrt(np.average((distances - usual) ** 2, weights=weight))
        fields: Any = forms.columns, forms.scaling, centers, usual, 1 / (spread + 1e-3)
        return cls(*fields)

    def __call__(self, x: Matrix) -> jax.Array:
        x = x if self.columns is None else narrowing.narrow(x, self.columns)
        distances = _distances(self.scaling(x), self.centers, self.scaling)
        return (distances - self.usual) * self.factor

    def check_stored(self) -> None:
        shapes = {leaf.shape for leaf in jax.tree.leaves(self.scaling)}
        stored.require(
            shapes == {self.centers.shape[:-1]}, "scaling is of other columns."
        )


def _distances(rows: Any, centers: Any, scaling: Any) -> Any:
    # A text of unknown words is all zeros, and so at a right angle to every class.
    squares = 1 if isinstance(scaling, TfIdf) else (rows * rows).sum(1)
    nearest = ((centers * centers).sum(0) - 2 * (rows @ centers)).min(1)
    return (squares + nearest).clip(0) ** 0.5


def class_centers(search: Search, proba: np.ndarray) -> tuple[ClassCenters, ...]:
    """Of the labeled rows, and of the others as far as the model is sure of them."""
    judge, best = search.judge, proba.max(1, keepdims=True)
    labeled = np.asarray(judge.targets.any(1))
    weight = judge.weight * (labeled | judge.unlabeled)
    mass = np.where(labeled[:, None], judge.targets, (proba == best) * best**2)
    mass = (mass * weight[:, None])[:, weight @ mass > 0]
    kinds = {fitter.forms.kind for fitter in search.fitters}
    return tuple(
        ClassCenters.of(fitter.forms, mass, weight)
        for fitter in search.fitters
        if is_for_distances(fitter.forms.kind, kinds)
    )


@pytree
class CenteredAutoModel(AutoModel):
    """An `AutoModel` that knows where its classes lie.

    Attributes:
        centers: For each group of columns.
    """

    stored_as = "centered_auto"

    centers: stored.Some[ClassCenters] = ()

    def novelty(self, x: Any) -> jax.Array:
        if np.ndim(self.status):
            raise ValueError(
                "This model has a leading axis. Map over it with jax.vmap."
            )
        x = self._read(x)
        count = matrix.views(x)[0].shape[0]
        is_local = programs.is_eager() and not checks.is_traced(x)
        if is_local:
            x = batch.pack(x, add_rows=True)
        else:
            x = matrix.map_views(matrix.to_device, x)
        scores = _novelty(self.centers, self.input_form, x)
        if not is_local:
            return scores
        scores = np.asarray(scores)[:count]
        if not np.isfinite(scores).all():
            raise ValueError(
                f"Row {np.argmin(np.isfinite(scores))} of x holds NaN, or values too "
                "large to measure. Scale x as the training data was scaled."
            )
        return checks.on_device(scores)

    def check_stored(self) -> None:
        super().check_stored()
        width = sum(self.schema.columns)
        for part in self.centers:
            if part.columns is None:
                fits = part.centers.shape[:-1] == (width,)
            else:
                fits = bool((np.diff(np.r_[-1, part.columns, width]) > 0).all())
            stored.require(fits, "centers are of other columns.")


@functools.partial(programs.compiled, work=programs.one_pass)
def _novelty(centers: tuple[ClassCenters, ...], form: Any, x: Any) -> jax.Array:
    x = matrix.side_by_side(batch.unpack(x))
    with full_precision():
        x = x if form is None else form(x)
        return jnp.mean(jnp.stack([part(x) for part in centers]), 0)
