"""Tagging and dependency parsing under bias. docs/structured.md is the manual."""

from ssljax.structured.adaptation import (
    ImportanceWeighted,
    LabelShift,
    RandomSubspaces,
    SelfTraining,
    TriTraining,
)
from ssljax.structured.attributes import neighbor_vectors
from ssljax.structured.decoders import (
    eisner,
    forward_backward,
    tree_log_partition,
    viterbi,
)
from ssljax.structured.evaluation import Evaluation
from ssljax.structured.features import Features
from ssljax.structured.parser import Parser, ParserModel
from ssljax.structured.tagger import Tagger, TaggerModel
from ssljax.structured.treebank import Treebank

__all__ = [
    "Evaluation",
    "Features",
    "ImportanceWeighted",
    "LabelShift",
    "Parser",
    "ParserModel",
    "RandomSubspaces",
    "SelfTraining",
    "Tagger",
    "TaggerModel",
    "Treebank",
    "TriTraining",
    "eisner",
    "forward_backward",
    "neighbor_vectors",
    "tree_log_partition",
    "viterbi",
]
