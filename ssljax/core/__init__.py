"""The pieces that learners are built from. docs/extending.md shows how they fit."""

from ssljax._base.checks import Requirement
from ssljax._base.keys import row_keys, row_uniform
from ssljax._base.numerics import safe_divide, safe_log
from ssljax._base.pytree import per_row, pytree, static
from ssljax._base.settings import choice, flag, integer, real
from ssljax._linalg.matrix import as_matrix, map_entries, to_dense
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.abilities import Abilities, abilities_of
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.folds import assign_folds, cross_fit
from ssljax.core.learner import Learner, check_base, supervised_fit
from ssljax.core.loop import Rounds, Step, iterate
from ssljax.core.model import JointModel, Model
from ssljax.core.rows import Rows
from ssljax.core.trainer import Trainer, TrainerState

__all__ = [
    "Abilities",
    "Fit",
    "JointModel",
    "Learner",
    "Model",
    "Requirement",
    "Rounds",
    "Rows",
    "SparseMatrix",
    "Status",
    "Step",
    "Trainer",
    "TrainerState",
    "abilities_of",
    "as_matrix",
    "assign_folds",
    "check_base",
    "choice",
    "cross_fit",
    "flag",
    "has_failed",
    "integer",
    "iterate",
    "map_entries",
    "per_row",
    "pytree",
    "real",
    "row_keys",
    "row_uniform",
    "safe_divide",
    "safe_log",
    "static",
    "supervised_fit",
    "to_dense",
]
