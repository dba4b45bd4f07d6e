"""Semi-supervised learning and learning under bias, in functional JAX."""

from ssljax import (
    embeddings,
    estimate,
    features,
    neural,
    objectives,
    shift,
    structured,
)
from ssljax.auto.doubts import doubtful_labels
from ssljax.auto.learner import Auto
from ssljax.auto.suggestions import suggest
from ssljax.core import Fit, Learner, Model, SparseMatrix, Status, as_matrix
from ssljax.core.minimize import minimize
from ssljax.estimate.auditing import audit
from ssljax.estimate.sampling import rows_to_check
from ssljax.experiment.compare import compare
from ssljax.experiment.comparison import Comparison
from ssljax.experiment.grid import grid
from ssljax.experiment.sweep import sweep
from ssljax.inputs.data import Data
from ssljax.neural.coral import CORAL
from ssljax.neural.dann import DANN
from ssljax.neural.fix_match import FixMatch
from ssljax.neural.gradient import Gradient
from ssljax.neural.mean_teacher import MeanTeacher
from ssljax.neural.vat import VAT
from ssljax.saving.files import load, save
from ssljax.saving.kinds import register_model
from ssljax.semi.co_em import CoEM
from ssljax.semi.co_training import CoTraining
from ssljax.semi.contexts import WordContexts, find_contexts
from ssljax.semi.discourse import one_sense_per_discourse
from ssljax.semi.em import EM
from ssljax.semi.modified_yarowsky import ModifiedYarowsky
from ssljax.semi.neighbor_graph import neighbor_graph
from ssljax.semi.propagation import LabelPropagation, LabelSpreading
from ssljax.semi.s3vm import S3VM
from ssljax.semi.self_training import SelfTraining
from ssljax.semi.smoothing import smooth_features
from ssljax.semi.tri_training import TriTraining
from ssljax.semi.yarowsky import Yarowsky
from ssljax.shift.adapted_scl import AdaptedSCL
from ssljax.shift.importance_weighted import ImportanceWeighted
from ssljax.shift.label_shift import LabelShift
from ssljax.shift.scl import SCL
from ssljax.shift.subspaces import RandomSubspaces, SubspaceSelection
from ssljax.supervised.decision_list import DecisionList
from ssljax.supervised.discriminant import LinearDiscriminant
from ssljax.supervised.forest import Forest
from ssljax.supervised.gaussian_naive_bayes import GaussianNaiveBayes
from ssljax.supervised.knn import KNN
from ssljax.supervised.logistic import LogisticRegression
from ssljax.supervised.naive_bayes import BernoulliNaiveBayes, NaiveBayes
from ssljax.supervised.online import MIRA, PassiveAggressive, Perceptron
from ssljax.supervised.seed_rules import seed_data
from ssljax.supervised.svm import LinearSVM

__version__ = "0.2.0"

__all__ = [
    "CORAL",
    "DANN",
    "EM",
    "KNN",
    "MIRA",
    "S3VM",
    "SCL",
    "VAT",
    "AdaptedSCL",
    "Auto",
    "BernoulliNaiveBayes",
    "CoEM",
    "CoTraining",
    "Comparison",
    "Data",
    "DecisionList",
    "Fit",
    "FixMatch",
    "Forest",
    "GaussianNaiveBayes",
    "Gradient",
    "ImportanceWeighted",
    "LabelPropagation",
    "LabelShift",
    "LabelSpreading",
    "Learner",
    "LinearDiscriminant",
    "LinearSVM",
    "LogisticRegression",
    "MeanTeacher",
    "Model",
    "ModifiedYarowsky",
    "NaiveBayes",
    "PassiveAggressive",
    "Perceptron",
    "RandomSubspaces",
    "SelfTraining",
    "SparseMatrix",
    "Status",
    "SubspaceSelection",
    "TriTraining",
    "WordContexts",
    "Yarowsky",
    "as_matrix",
    "audit",
    "compare",
    "doubtful_labels",
    "embeddings",
    "estimate",
    "features",
    "find_contexts",
    "grid",
    "load",
    "minimize",
    "neighbor_graph",
    "neural",
    "objectives",
    "one_sense_per_discourse",
    "register_model",
    "rows_to_check",
    "save",
    "seed_data",
    "shift",
    "smooth_features",
    "structured",
    "suggest",
    "sweep",
]
