"""The pieces that learners are built from. docs/extending.md shows how they fit."""

from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import choice, flag, integer, real
from ssljax._linalg.matrix import as_matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.data import Data
from ssljax.core.fit import Fit, Status
from ssljax.core.folds import assign_folds, cross_fit
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.loop import Step, iterate
from ssljax.core.model import JointModel, Model

__all__ = [
    "Data",
    "Fit",
    "JointModel",
    "Learner",
    "Model",
    "Projection",
    "Requirement",
    "SparseMatrix",
    "Standardize",
    "Status",
    "Step",
    "TfIdf",
    "as_matrix",
    "assign_folds",
    "choice",
    "cross_fit",
    "flag",
    "integer",
    "iterate",
    "pytree",
    "real",
    "static",
    "supervised_fit",
]
