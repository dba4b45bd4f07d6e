"""Pretrained sentence encoders, run by ONNX Runtime."""

import functools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from ssljax._base import checks
from ssljax._base.types import ArrayLike, FilePath
from ssljax._runtime import progress
from ssljax.features.cells import read_texts

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_GRAPHS = "onnx/model.onnx", "model.onnx"
_POOLING = "1_Pooling/config.json"
_FILES = [*_GRAPHS, "onnx/model.onnx_data", "tokenizer.json", _POOLING]
_TOKENS_PER_BATCH = 1024
_TEXTS_PER_SORT = 8192
# No token is this long, so the tokenizer need not read a whole book.
_CHARACTERS_PER_TOKEN = 50


class TextEncoder(Protocol):
    """A `Sentences`, or the user's own function."""

    def __call__(self, texts: list[str], /) -> ArrayLike:
        """A vector for each text, `[n, d]`."""


SentenceSource: TypeAlias = bool | FilePath | TextEncoder
"""What `sentences=` takes."""


class Sentences:
    """Turns texts into unit vectors, with a pretrained model or your own function.

    A model needs the extra `sentences`. It is downloaded at the first call, and kept in
    Hugging Face's cache. Its token vectors are averaged, unless its pooling file asks
    for the first one.

    Args:
        model: `True` for `Xenova/all-MiniLM-L6-v2`, which is English. Otherwise a name
            on the Hugging Face Hub or a folder, with `tokenizer.json` and
            `onnx/model.onnx` or `model.onnx`; or a function from a list of texts to an
            `[n, d]` array.
        max_tokens: A longer text is cut off: 128 tokens are about 90 English words. A
            function gets the whole text.
        download: `False` keeps to the models that are already on this machine.
        progress: Show a progress bar. By default, after a few seconds, on a terminal or
            in a notebook.

    Examples:
        >>> embed = Sentences(lambda texts: [[len(text), 4] for text in texts])
        >>> embed(["abc", None]).round(2).astype(str).tolist()
        [['0.6', '0.8'], ['0.0', '1.0']]

    References:
        Reimers and Gurevych (2019), Sentence-BERT.
    """

    def __init__(
        self,
        model: SentenceSource = True,
        *,
        max_tokens: int = 128,
        download: bool = True,
        progress: bool | None = None,
    ) -> None:
        model = DEFAULT_MODEL if model is True else model
        if isinstance(model, str | os.PathLike):
            folder = Path(model).expanduser()
            is_folder = not isinstance(model, str) or folder.is_dir()
            model = str(folder.resolve() if is_folder else model)
        elif not callable(model):
            raise TypeError(
                "The sentence encoder must be True, a name on the Hugging Face Hub, a "
                f"folder or a function; got {model!r}."
            )
        self.model, self.download, self.progress = model, download, progress
        self.max_tokens = checks.integer("max_tokens", max_tokens, at_least=3)

    @property
    def name(self) -> str:
        """The hub name, the folder, or the function's name."""
        if isinstance(self.model, str):
            return self.model
        return getattr(self.model, "__name__", type(self.model).__name__)

    def __call__(self, texts: Iterable[object]) -> np.ndarray:
        """The vectors, `[n, d]` in float32. A missing text counts as an empty one."""
        texts = read_texts(texts, "texts").texts("texts")
        if not texts:
            raise ValueError("texts is empty. Pass at least one text.")
        run = self._run_model if isinstance(self.model, str) else self.model
        vectors = np.asarray(checks.floats(f"The result of {self.name}", run(texts)))
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
            raise ValueError(
                f"{self.name} made an array of shape {vectors.shape} from {len(texts)} "
                "texts. It must give one vector for each."
            )
        checks.enforce([checks.finite(f"The result of {self.name}", vectors)])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)

    def __repr__(self) -> str:
        return f"Sentences({self.name!r})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_network"}

    @functools.cached_property
    def _network(self) -> "_Network":
        try:
            return _Network(_folder(self.name, self.download), self.max_tokens)
        except ImportError as error:
            raise ImportError(
                f"A sentence encoder needs {error.name}. Install it with: pip install "
                "huggingface-hub onnxruntime tokenizers"
            ) from error

    def _run_model(self, texts: list[str]) -> np.ndarray:
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        network, queue, vectors = self._network, list(distinct), None
        with progress.bar(self.progress, "Sentences", "text", len(queue)) as bar:
            for start in range(0, len(queue), _TEXTS_PER_SORT):
                tokens = network.tokenize(queue[start : start + _TEXTS_PER_SORT])
                for rows in _batches(np.array([*map(len, tokens)])):
                    batch = network.embed([tokens[row] for row in rows])
                    if vectors is None:
                        vectors = np.empty((len(queue), batch.shape[1]), np.float32)
                    vectors[start + rows] = batch
                    bar.update(len(rows))
        return np.asarray(vectors)[[distinct[text] for text in texts]]


def _batches(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Rows of like length together, so that little is padding."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        size = max(1, _TOKENS_PER_BATCH // max(lengths[order[0]], 1))
        yield order[:size]
        order = order[size:]


def _folder(name: str, download: bool) -> Path:
    if Path(name).is_absolute():
        return Path(name)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    from huggingface_hub import snapshot_download

    fetch = functools.partial(snapshot_download, name, allow_patterns=_FILES)
    try:
        if _graph(folder := Path(fetch(local_files_only=True))):
            return folder
    except (OSError, ValueError):
        pass
    if not download:
        raise FileNotFoundError(
            f"The sentence encoder {name!r} is not on this machine."
        )
    try:
        return Path(fetch())
    except Exception as error:  # Each version's HTTP client has its own errors.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"Cannot download the sentence encoder {name!r} ({cause:.120}). Check the "
            "name and the network, or copy its tokenizer.json and onnx/model.onnx to a "
            "folder, and pass that."
        ) from error


def _graph(folder: Path) -> Path | None:
    found = [folder / name for name in _GRAPHS if (folder / name).is_file()]
    return found[0] if found and (folder / "tokenizer.json").is_file() else None


class _Network:
    def __init__(self, folder: Path, max_tokens: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
        import onnxruntime
        import tokenizers

        onnxruntime.disable_telemetry_events()  # The caller may have imported it first.
        if (graph := _graph(folder)) is None:
            raise FileNotFoundError(
                f"{folder} lacks tokenizer.json, or both onnx/model.onnx and "
                "model.onnx. Choose a sentence encoder that has an ONNX export."
            )
        self._max_tokens, pooling = max_tokens, folder / _POOLING
        self._takes_first = pooling.is_file() and json.loads(pooling.read_bytes()).get(
            "pooling_mode_cls_token"
        )
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors are raised as well.
        try:
            # Through the file's own settings, which both tokenizers 0.x and 1.x read.
            settings = json.loads((folder / "tokenizer.json").read_bytes())
            cut = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
            settings |= {
                "padding": None,
                "truncation": {"max_length": max_tokens, **cut},
            }
            # Its class has other methods in each version.
            tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
            self._tokenizer = getattr(tokenizer, "compile", lambda: tokenizer)()
            self._session = onnxruntime.InferenceSession(
                str(graph), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # Neither library has a base class for its errors.
            raise ValueError(f"{folder} holds a damaged encoder: {error}") from error

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        most = self._max_tokens * _CHARACTERS_PER_TOKEN
        texts = [text[:most].encode(errors="replace").decode() for text in texts]
        return [each.ids for each in self._tokenizer.encode_batch(texts)]

    def embed(self, tokens: list[list[int]]) -> np.ndarray:
        lengths = np.array([*map(len, tokens)])
        mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        known = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        inputs = {
            i.name: known.get(i.name, 0 * ids) for i in self._session.get_inputs()
        }
        outputs = [output.name for output in self._session.get_outputs()]
        wanted = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        try:
            (states,) = self._session.run([wanted], inputs)
        except Exception as error:
            raise ValueError(
                f"The sentence encoder failed on texts of {lengths.max()} tokens. "
                f"Lower max_tokens, if that is past its limit. ({error!s:.200})"
            ) from error
        if states.ndim == 2:
            return states
        if self._takes_first:
            return states[:, 0]
        return np.einsum("ntd,nt->nd", states, mask.astype(states.dtype))
