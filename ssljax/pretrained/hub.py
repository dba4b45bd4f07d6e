"""A model's files, in a folder or on the Hugging Face Hub.

Only JSON and safetensors are fetched or read, so nothing in a folder is ever run.
"""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from tqdm import tqdm

from ssljax._base.types import FilePath

T = TypeVar("T")

_SETTINGS = [
    *("config.json", "modules.json", "?_*/config.json", "preprocessor_config.json"),
    *("sentence_bert_config.json", "config_sentence_transformers.json"),
    *("tokenizer.json", "tokenizer_config.json"),
]
_WEIGHTS = ["model*.safetensors", "?_*/model.safetensors"]


class UnsupportedModelError(ValueError):
    """A model has a part that is not implemented, or lacks a file that is needed."""


@dataclasses.dataclass(frozen=True)
class Config:
    """One JSON object of a model's settings. Errors call it `title`."""

    title: str
    values: Mapping[str, object]

    def get(self, name: str, default: T) -> T:
        """A setting of the type of `default`, which stands in for a missing one."""
        value = self.values.get(name)
        if value is None:
            return default
        if not isinstance(
            value, int | float if type(default) is float else type(default)
        ):
            raise self.refusal(name)
        return cast(T, value)

    def size(self, name: str, default: int = 0) -> int:
        """A positive integer."""
        if (value := self.get(name, default)) < 1:
            raise self.refusal(name)
        return value

    def expect(self, name: str, *known: object) -> None:
        """Refuse a setting that is there, and is none of these."""
        if self.values.get(name) not in (None, *known):
            raise self.refusal(name)

    def refusal(self, name: str) -> UnsupportedModelError:
        """The error for a setting's value."""
        return UnsupportedModelError(
            f"{self.title} has {name}={self.values.get(name)!r:.80}, which ssljax does "
            "not implement."
        )


@dataclasses.dataclass(frozen=True)
class Repository:
    """The files of one model. Its weights are fetched once they are asked for.

    Attributes:
        name: On the hub, or the absolute path of a folder.
        revision: The commit on the hub; empty for a folder.
        folder: Where the files are.
        download: Whether what is not there may be fetched.
        stamp: It changes whenever the files do.
    """

    name: str
    revision: str
    folder: Path
    download: bool
    stamp: str

    @classmethod
    def find(
        cls, name: str, revision: str = "", *, download: bool = True
    ) -> "Repository":
        """From `canonical_name`. The hub is asked only if the cache cannot tell."""
        if Path(name).is_absolute():
            if not Path(name).is_dir():
                raise FileNotFoundError(f"There is no folder {name}.")
            files = (f for kind in _SETTINGS + _WEIGHTS for f in Path(name).glob(kind))
            states = sorted((f, f.stat().st_size, f.stat().st_ctime_ns) for f in files)
            return cls(name, "", Path(name), False, repr(states))
        cached = _cached(name, revision)
        if download and not (cached and _has_all_settings(cached)):
            cached = _completed(name, revision, cached)
        if cached is None or not (download or _weights_in(cached)):
            raise FileNotFoundError(f"The model {name!r} is not on this machine.")
        return cls(name, cached.name, cached, download, f"{name}@{cached.name}")

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def text(self, file: str) -> str:
        """What a file holds, which must be there."""
        if not self.has(file):
            raise UnsupportedModelError(f"{self.name} has no {file}.")
        with self.reading(file):
            return (self.folder / file).read_text("utf-8-sig")

    def config(self, file: str, *, is_optional: bool = False) -> Config:
        text = "{}" if is_optional and not self.has(file) else self.text(file)
        with self.reading(file):
            return Config(f"The {file} of {self.name}", {**json.loads(text)})

    def tensors(self, part: str = "") -> dict[str, np.ndarray]:
        """The weights of the transformer, or those in a subfolder."""
        with needing("sentences"):
            from safetensors.numpy import load_file

        if self.download and not _weights_in(self.folder / part):
            _fetched(self.name, self.revision, _WEIGHTS, None)
        files = _weights_in(self.folder / part)
        if not files:
            raise UnsupportedModelError(
                f"{self.name} has no {Path(part, 'model.safetensors')}. ssljax runs no "
                "ONNX graph and opens no pickle, so if this is an export, name its "
                "original."
            )
        with self.reading(files[0].name):
            return {k: v for file in files for k, v in load_file(file).items()}

    @contextlib.contextmanager
    def reading(self, file: str) -> Iterator[None]:
        """Blame a file for what goes wrong within."""
        try:
            yield
        except (ImportError, MemoryError, UnsupportedModelError):
            raise
        except Exception as error:  # The Rust libraries' errors have no other base.
            raise ValueError(
                f"The {file} in {self.folder} is damaged: {error!s:.200}. Get it again."
            ) from error


def canonical_name(model: FilePath) -> str:
    """A name on the hub as it is, and a folder as an absolute path."""
    folder = Path(model).expanduser()
    is_folder = not isinstance(model, str) or folder.is_dir() or model[:1] in ".~"
    return str(folder.resolve() if is_folder else model)


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a package that an extra brings."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"A pretrained encoder needs {error.name}. Install ssljax with the extra "
            f"{extra!r}, as in: pip install '.[{extra}]'"
        ) from error


def _has_all_settings(folder: Path) -> bool:
    """They are fetched before the weights. But transformers fetches no pooling."""
    lists = ["modules.json", "tokenizer.json"], ["preprocessor_config.json"]
    is_listed = any(all((folder / file).is_file() for file in each) for each in lists)
    return is_listed and bool(_weights_in(folder))


def _weights_in(folder: Path) -> list[Path]:
    """The one file, or all the shards, or none."""
    shards = sorted(folder.glob("model-*-of-*.safetensors"))
    is_whole = all(shard.stem.endswith(f"-of-{len(shards):05}") for shard in shards)
    return [*folder.glob("model.safetensors")] or shards * is_whole


def _cached(name: str, revision: str) -> Path | None:
    with needing("sentences"):
        from huggingface_hub import try_to_load_from_cache

    try:
        file = try_to_load_from_cache(name, "config.json", revision=revision or None)
    except ValueError as error:
        raise FileNotFoundError(
            f"There is no folder {name!r}, and that is no name on the Hugging Face Hub."
        ) from error
    return Path(file).parent if isinstance(file, str) else None


@functools.cache
def _completed(name: str, revision: str, cached: Path | None) -> Path:
    """The hub is asked once in a process. These files are too small for a bar."""
    return _fetched(name, revision, _SETTINGS, _Silent)


class _Silent(tqdm):
    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def _fetched(name: str, revision: str, files: list[str], bar: type | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            name, revision=revision or None, allow_patterns=files, tqdm_class=bar
        )
    except Exception as error:  # Each version's HTTP client has its own errors.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{name!r} is no folder, and cannot be downloaded ({cause:.120}). Check "
            "the name and the network, or copy its JSON and safetensors files to a "
            "folder, and pass that."
        ) from error
    return Path(str(folder))
