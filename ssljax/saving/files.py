"""Models to and from files. docs/saving.md describes the format."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ssljax._base import archive, checks
from ssljax._base.files import write_atomically
from ssljax._base.types import FilePath
from ssljax.core.fit import Fit
from ssljax.core.model import Model
from ssljax.embeddings.vectors import WordVectors
from ssljax.features.images import Pictures
from ssljax.saving import checking, entries, migrations
from ssljax.saving.networks import Code, Function
from ssljax.structured.context import WordsInContext
from ssljax.structured.model import StructuredModel

Saved = Model | StructuredModel | WordVectors


def save(path: FilePath, model: Saved) -> None:
    """Write a model to one npz file, which every later version can `load`.

    The file holds arrays and JSON, and no code. It appears all at once or not at all.

    Args:
        path: Where to write, exactly: no suffix is added.
        model: Any `fit.model`. It may be nested, or come from a sweep or a failed fit.

    Raises:
        TypeError: If the model holds a class that was not given to `register_model`,
            or labels of a type that a file cannot give back.

    Examples:
        >>> import tempfile
        >>> from ssljax import Data, NaiveBayes
        >>> data = Data.from_labels([[3, 0], [0, 3]], ["tea", "café"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(f"{folder}/drinks.npz", NaiveBayes().fit(data).model)
        ...     model = load(f"{folder}/drinks.npz")
        >>> model.predict([[0, 1]]).tolist()
        ['café']
    """
    if not isinstance(model, Saved):
        hint = (
            "Pass fit.model."
            if isinstance(model, Fit)
            else "Call save(path, fit.model)."
        )
        raise TypeError(
            f"model must be a fitted model, got {type(model).__name__}. {hint}"
        )
    if checks.is_traced(model):
        raise TypeError(
            "model is traced. Return it from jit or vmap, and save it there."
        )
    with write_atomically(path) as file:
        try:
            archive.write(file, model, functools.partial(entries.to_entry, []))
            if isinstance(model, Model):
                checking.check_model(model)
        except ValueError as error:
            name = type(model).__name__
            raise ValueError(f"Cannot save this {name}: {error}") from error


def load(
    path: FilePath,
    *,
    apply: Function | Sequence[Function] | None = None,
    init: Function | Sequence[Function] | None = None,
    sentences: bool | FilePath | Callable[[list[str]], object] | None = None,
    encoder: bool | FilePath = False,
    attributes: Mapping[str, Callable[[str], object]] | None = None,
    module: object = None,
) -> Any:
    """Read a model that `save` wrote. Only registered classes are built.

    The model comes back in the working precision: float32, or float64 if JAX's x64
    mode is on.

    Args:
        path: The file.
        apply: For a model that holds a `Gradient` network, its `apply`. If it holds
            several different ones, a list of them in the order of the bases.
        init: Likewise its `init`. This is needed only if the parameters are in other
            containers than dicts, lists and tuples, and is traced but not run.
        sentences: For a model with a sentence encoder: its function, its folder, or
            `True` to download it by its recorded name. Left out, nothing is fetched or
            run, and `predict` looks for the encoder on this machine. One that gives
            other vectors is refused. For two encoders, pass a folder that holds a
            folder of each one's name.
        encoder: Likewise for the encoder of images, or a tagger's. A model of
            `Gradient.from_pretrained` needs neither.
        attributes: For a tagger or a parser, the functions that were given to
            `Features.add`, by name.
        module: For a network from `Gradient.from_module`, in place of `apply` and
            `init`: a module of the same architecture, or a list of them. Its own
            weights are not read.

    Returns:
        The `Model`, tagger, parser or `WordVectors`.

    Raises:
        ValueError: If the file is cut, damaged, inconsistent, foreign or from a newer
            version, or needs a class or a function that was not given.
    """
    code = Code.of(apply, init, module)
    try:
        model = _read(path, code)
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error
    embedding = getattr(getattr(model, "input_encoder", None), "embedding", None)
    if embedding is not None and sentences is not None and sentences is not False:
        embedding.attach(sentences)
    for each in _other_encoders(model) if encoder else ():
        each.attach(encoder)
    return _with_attributes(model, attributes) if attributes else model


def _read(path: FilePath, code: Code) -> Saved:
    with Path(path).open("rb") as file:
        value = migrations.upgrade(*archive.read(archive.open_zip(file)))
    model = archive.rewrite(value, functools.partial(entries.from_entry, code))
    if not isinstance(model, Saved):
        raise ValueError("it holds no model.")
    if isinstance(model, Model):
        checking.check_model(model)
    return model


def _other_encoders(model: Saved) -> list[Pictures | WordsInContext]:
    own = getattr(model, "input_encoder", model)
    parts = *getattr(own, "readers", ()), *vars(own or model).values()
    return [part for part in parts if isinstance(part, Pictures | WordsInContext)]


def _with_attributes(
    model: Saved, attributes: Mapping[str, Callable[[str], object]]
) -> StructuredModel:
    """A loaded model, with the functions that its templates name."""
    if not isinstance(model, StructuredModel):
        raise ValueError("attributes is only for a tagger or a parser. Leave it out.")
    if not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must be a dict by name, got {attributes!r:.60}.")
    return model.replace(features=model.features.add(**attributes))
