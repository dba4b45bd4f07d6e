"""Sentence vectors, from pretrained models or from the user's own function."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from ssljax._base import checks
from ssljax._base.types import ArrayLike, FilePath
from ssljax._linalg.matrix import unit_length
from ssljax._runtime import progress
from ssljax.features.cells import read_texts
from ssljax.pretrained.hub import UnsupportedModelError, canonical_name
from ssljax.pretrained.pooling import MODES
from ssljax.pretrained.texts import Recipe, TextModel

# The first knows tone and form, and the second fine differences of topic. The first's
# vectors vary half as much, so at these lengths they count somewhat more.
ENGLISH = (
    Recipe("intfloat/e5-small-v2", prompt="query: ", length=0.92),
    Recipe("sentence-transformers/all-MiniLM-L6-v2", length=0.38),
)
MULTILINGUAL = (Recipe("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),)
_CHARACTERS_AT_A_TIME = 2**16


class TextEncoder(Protocol):
    """A `Sentences`, or the user's own function."""

    def __call__(self, texts: list[str], /) -> ArrayLike:
        """A vector for each text, `[n, d]`."""


SentenceSource: TypeAlias = bool | FilePath | TextEncoder
"""What `sentences=` takes."""


class Vectors(NamedTuple):
    """Of some texts, each of length 1.

    Attributes:
        inner: Of the first model's inner layers; `[n, 0]` from a function.
        final: What `Sentences` returns.
    """

    inner: np.ndarray
    final: np.ndarray


class Sentences:
    """Turns texts into unit vectors, with a pretrained model or your own function.

    A model needs the extra `sentences`. It is downloaded at the first call, kept in
    Hugging Face's cache, and run by JAX on its default device. Its own pooling, dense
    layers and default prompt are followed, as sentence-transformers follows them. A
    text that is longer than its window gets the mean vector of equal pieces.

    A model's folder needs `config.json`, `model.safetensors` and `tokenizer.json`.
    Without the files of sentence-transformers, its tokens are averaged. A window is
    2,048 tokens at most.

    Args:
        model: `True` for English: e5-small-v2 and all-MiniLM-L6-v2, side by side.
            Otherwise a name on the Hugging Face Hub or a folder, of a BERT, RoBERTa,
            XLM-R or MPNet with safetensors; or a function from a list of texts to an
            `[n, d]` array.
        max_tokens: The rest of a longer text is not read: 4,096 tokens are about 3,000
            English words. Time grows with them. A function gets the whole text.
        prompt: Put before each text, in place of the model's own. The E5 models want
            `"query: "`, and their files do not say so.
        pooling: In place of the model's own pooling and dense layers: `"mean"`,
            `"cls"`, `"max"`, `"lasttoken"` or another of sentence-transformers' modes.
        revision: A commit, tag or branch on the hub.
        download: `False` keeps to the models that are already on this machine.
        progress: Show a progress bar. By default, after a few seconds, on a terminal or
            in a notebook.

    Examples:
        >>> embed = Sentences(lambda texts: [[len(text), 4] for text in texts])
        >>> embed(["abc", None]).round(2).astype(str).tolist()
        [['0.6', '0.8'], ['0.0', '1.0']]

    References:
        Reimers and Gurevych (2019), Sentence-BERT. Wang et al. (2022), Text embeddings
        by weakly-supervised contrastive pre-training.
    """

    def __init__(
        self,
        model: SentenceSource | tuple[Recipe, ...] = True,
        *,
        max_tokens: int = 4096,
        prompt: str | None = None,
        pooling: str | None = None,
        revision: str | None = None,
        download: bool = True,
        progress: bool | None = None,
    ) -> None:
        given = {"prompt": prompt, "pooling": pooling, "revision": revision}
        options = {name: value for name, value in given.items() if value is not None}
        if pooling not in (None, *MODES):
            raise ValueError(f"pooling must be one of {MODES}, got {pooling!r}.")
        if isinstance(model, str | os.PathLike):
            recipe = Recipe(canonical_name(model), revision or "", prompt, pooling)
            model = (recipe,)
        elif options:
            raise ValueError(f"{min(options)} is for a model that you name. Name one.")
        model = ENGLISH if model is True else model
        if not (callable(model) or _are_recipes(model)):
            raise TypeError(
                "The sentence encoder must be True, a name on the Hugging Face Hub, a "
                f"folder or a function; got {model!r}."
            )
        self._function = model if callable(model) else None
        self._recipes = model if isinstance(model, tuple) else ()
        self.download, self.progress = download, progress
        self.max_tokens = checks.integer("max_tokens", max_tokens, at_least=3)

    @property
    def name(self) -> str:
        """The hub names, the folder, or the function's name."""
        own = getattr(self._function, "__name__", type(self._function).__name__)
        return " + ".join(recipe.name for recipe in self._recipes) or own

    def __call__(self, texts: Iterable[object]) -> np.ndarray:
        """The vectors, `[n, d]` in float32. A missing text counts as an empty one."""
        return self._vectors(read_texts(texts, "texts").texts("texts")).final

    def __repr__(self) -> str:
        return f"Sentences({self.name!r})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_models"}

    @functools.cached_property
    def _models(self) -> list[TextModel]:
        with _or_a_function():
            found = [TextModel.open(r, download=self.download) for r in self._recipes]
        self._recipes = tuple(model.recipe for model in found)
        return found

    def _vectors(self, texts: list[str]) -> Vectors:
        if not texts:
            raise ValueError("texts is empty. Pass at least one text.")
        if self._function is None:
            inner, final = self._run_models(texts)
        else:
            given = checks.floats(f"The result of {self.name}", self._function(texts))
            inner, final = np.zeros((len(texts), 0)), np.asarray(given)
        if final.ndim != 2 or len(final) != len(texts) or not final.size:
            raise ValueError(
                f"{self.name} made an array of shape {final.shape} from {len(texts)} "
                "texts. It must give one vector for each."
            )
        checks.enforce([checks.finite(f"The result of {self.name}", final)])
        return Vectors(*(unit_length(v).astype(np.float32) for v in (inner, final)))

    def _run_models(self, texts: list[str]) -> Vectors:
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        models, parts = self._models, []
        with progress.bar(self.progress, "Sentences", "text", len(distinct)) as bar:
            for some in _portions(distinct):
                with _or_a_function():
                    pairs = [m.text_vectors(some, self.max_tokens) for m in models]
                finals = [
                    model.recipe.length * unit_length(final)
                    for model, (final, _) in zip(models, pairs, strict=True)
                ]
                parts.append((pairs[0][1], np.hstack(finals)))
                bar.update(len(some))
        rows = [distinct[text] for text in texts]
        return Vectors(*(np.vstack(each)[rows] for each in zip(*parts, strict=True)))


def _are_recipes(model: object) -> bool:
    return isinstance(model, tuple) and {*map(type, model)} == {Recipe}


def _portions(texts: Iterable[str]) -> Iterator[list[str]]:
    """Enough to fill many batches, and few enough for the bar to move."""
    portion, size = [], 0
    for text in texts:
        portion.append(text)
        if (size := size + len(text) + 10) > _CHARACTERS_AT_A_TIME:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion


@contextlib.contextmanager
def _or_a_function() -> Iterator[None]:
    try:
        yield
    except UnsupportedModelError as error:
        raise UnsupportedModelError(
            f"{error} From Python, any model can be run by its own library: pass a "
            "function, as in sentences=SentenceTransformer(name).encode."
        ) from error
