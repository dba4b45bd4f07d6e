"""Models to and from files. docs/saving.md describes the format."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ssljax._base import checks
from ssljax._base.files import write_atomically
from ssljax.core.fit import Fit
from ssljax.core.model import Model
from ssljax.embeddings.vectors import WordVectors
from ssljax.neural import modules
from ssljax.saving import archive, validation
from ssljax.saving.decoding import Decoder, Functions
from ssljax.saving.encoding import Encoder
from ssljax.structured.model import StructuredModel


def save(
    path: str | os.PathLike[str], model: Model | StructuredModel | WordVectors
) -> None:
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
    if not isinstance(model, Model | StructuredModel | WordVectors):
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
    encoder = Encoder()
    try:
        encoded = encoder.value(model, "model")
        if isinstance(model, Model):
            validation.check_model(model)
    except ValueError as error:
        raise ValueError(f"Cannot save this {type(model).__name__}: {error}") from error
    with write_atomically(path) as file:
        archive.write(file, encoded, encoder.arrays)


def load(
    path: str | os.PathLike[str],
    *,
    apply: Callable[..., Any] | Functions | None = None,
    init: Callable[[Any, Any], Any] | Functions | None = None,
    sentences: Any = None,
    attributes: Mapping[str, Callable[[str], Any]] | None = None,
    module: Any = None,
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
            other vectors is refused.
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
    if module is not None:
        if apply is not None or init is not None:
            raise TypeError("module takes the place of apply and init. Pass only it.")
        parts = [
            modules.adapt(m) for m in (module if type(module) is list else [module])
        ]
        apply = [part.apply for part in parts]
        # Modules without an init keep their arrays in dicts, so none is asked for.
        init = [part.init or part.apply for part in parts]
    functions = _functions("apply", apply), _functions("init", init)
    with Path(path).open("rb") as file:
        try:
            contents = archive.Archive(file)
            model = Decoder(contents, *functions).value(contents.model)
            if isinstance(model, Model):
                validation.check_model(model)
            elif not isinstance(model, StructuredModel | WordVectors):
                raise ValueError("it holds no model.")
        except ValueError as error:
            raise ValueError(f"Cannot load {path}: {error}") from error
    embedding = getattr(getattr(model, "input_encoder", None), "embedding", None)
    if embedding is not None and sentences is not None and sentences is not False:
        embedding.attach(sentences)
    return _with_attributes(model, attributes) if attributes else model


def _with_attributes(model: Any, attributes: Mapping[str, Any]) -> Any:
    """A loaded model, with the functions that its templates name."""
    if not isinstance(model, StructuredModel):
        raise ValueError("attributes is only for a tagger or a parser. Leave it out.")
    if not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must be a dict by name, got {attributes!r:.60}.")
    return model.replace(features=model.features.add(**attributes))


def _functions(name: str, given: Any) -> Functions:
    functions = (
        given if isinstance(given, Sequence) else [] if given is None else [given]
    )
    if not all(map(callable, functions)):
        raise TypeError(f"{name} must be a function or a list of them, got {given!r}.")
    return functions
