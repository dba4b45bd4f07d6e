"""The classes that a file may name. `_base/stored.py` says how each declares itself."""

import dataclasses
import re

from ssljax._base import checkpoints
from ssljax.auto.model import AutoModel
from ssljax.auto.novelty import ClassCenters
from ssljax.auto.remainder import RemainderModel
from ssljax.core.array_rows import ArrayRows
from ssljax.core.encoders import ColumnNames
from ssljax.core.limits import Limits
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.profiles import Profile
from ssljax.core.sums import SumModel
from ssljax.core.traces import Trace
from ssljax.embeddings.vectors import WordVectors
from ssljax.features.categories import Category, Codes
from ssljax.features.columns import LeftOut
from ssljax.features.dates import DateFormat
from ssljax.features.embedding import Embedding
from ssljax.features.encoder import RawEncoder
from ssljax.features.forms import Ranges, Selection
from ssljax.features.images import ImageEncoder, Pictures
from ssljax.features.measures import Date, Number
from ssljax.features.network_rows import Pixels, Tokens
from ssljax.features.numbers import NumberFormat
from ssljax.features.projection import Projection
from ssljax.features.scaling import Scaled, Standardize, TfIdf
from ssljax.features.words import Words
from ssljax.neural.network import GradientModel
from ssljax.pretrained.classifier import ImageClassifier, TextClassifier
from ssljax.pretrained.pictures import Framing
from ssljax.pretrained.pooling import Pooling
from ssljax.pretrained.texts import Recipe
from ssljax.pretrained.tokens import Tokenizer
from ssljax.pretrained.transformer import Architecture
from ssljax.semi.mixture import MixtureModel
from ssljax.semi.modified_yarowsky import FeatureVoteModel
from ssljax.semi.one_vs_rest import OneVsRestModel
from ssljax.semi.pooled_votes import PooledVoteModel
from ssljax.semi.propagation import GraphModel
from ssljax.semi.tri_training import VotingModel
from ssljax.semi.views import MultiViewModel
from ssljax.shift.adapted_scl import AdaptedSCLModel
from ssljax.shift.label_shift import PriorShiftModel
from ssljax.shift.scl import SCLModel
from ssljax.shift.subspaces import SubspaceEnsemble, SubspaceModel
from ssljax.structured.attributes import Lexicon
from ssljax.structured.context import WordsInContext
from ssljax.structured.features import Features
from ssljax.structured.parser import ParserModel
from ssljax.structured.tagger import TaggerModel
from ssljax.supervised.decision_list import DecisionListModel
from ssljax.supervised.forest import ForestModel
from ssljax.supervised.gaussian_naive_bayes import GaussianNaiveBayesModel
from ssljax.supervised.knn import KNNModel
from ssljax.supervised.linear import LinearModel
from ssljax.supervised.naive_bayes import (
    BernoulliNaiveBayesModel,
    NaiveBayesModel,
    WordWeighting,
)

LIBRARY: tuple[type, ...] = (
    AutoModel,
    ClassCenters,
    RemainderModel,
    SumModel,
    MultilabelModel,
    OneVsRestModel,
    ArrayRows,
    ColumnNames,
    Trace,
    Profile,
    Limits,
    WordVectors,
    Category,
    Codes,
    Date,
    DateFormat,
    LeftOut,
    Number,
    NumberFormat,
    Embedding,
    Recipe,
    Architecture,
    Pooling,
    Tokenizer,
    Tokens,
    Pixels,
    TextClassifier,
    ImageClassifier,
    WordsInContext,
    Pictures,
    Framing,
    ImageEncoder,
    RawEncoder,
    Ranges,
    Scaled,
    Projection,
    Standardize,
    TfIdf,
    Selection,
    Words,
    WordWeighting,
    GradientModel,
    MixtureModel,
    FeatureVoteModel,
    PooledVoteModel,
    GraphModel,
    VotingModel,
    MultiViewModel,
    AdaptedSCLModel,
    PriorShiftModel,
    SCLModel,
    SubspaceEnsemble,
    SubspaceModel,
    Features,
    Lexicon,
    ParserModel,
    TaggerModel,
    DecisionListModel,
    ForestModel,
    GaussianNaiveBayesModel,
    KNNModel,
    LinearModel,
    BernoulliNaiveBayesModel,
    NaiveBayesModel,
)

NAME_OF: dict[type, str] = {cls: vars(cls)["stored_as"] for cls in LIBRARY}
CLASS_OF = {name: cls for cls, name in NAME_OF.items()}


def class_of(name: str) -> type:
    """The class of a kind that a file names."""
    if name in CLASS_OF:
        return CLASS_OF[name]
    if name == checkpoints.KIND:
        raise ValueError("it is a checkpoint. Pass it to fit, as checkpoint=.")
    remedy = "Upgrade ssljax."
    if "." in name:
        remedy = "Register its class under that name with ssljax.register_model."
    raise ValueError(f"it holds a model of the unknown kind {name!r:.80}. {remedy}")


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
    if cls in NAME_OF and NAME_OF[cls] != name:
        raise ValueError(f"{cls.__name__} is already saved as {NAME_OF[cls]!r}.")
    # A notebook cell that runs again makes a new class with the old one's name.
    other = CLASS_OF.get(name, cls)
    if (other.__module__, other.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"{name!r} already names {other!r}. Choose another name.")
    CLASS_OF[name], NAME_OF[cls] = cls, name
