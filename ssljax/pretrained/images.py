"""A pretrained model of images: a vector for each."""

import functools

import jax
import numpy as np

from ssljax._base.numerics import full_precision
from ssljax._base.types import Array
from ssljax._runtime import programs, unstable
from ssljax.pretrained import packing, transformer
from ssljax.pretrained.families import Checkpoint
from ssljax.pretrained.hub import Repository, UnsupportedModelError
from ssljax.pretrained.pictures import Framing
from ssljax.pretrained.store import remembered
from ssljax.pretrained.transformer import Architecture, Weights


class ImageModel:
    """Its settings are read at once, and its weights when they are first needed.

    Attributes:
        framing: As its preprocessor has it.
    """

    def __init__(self, repository: Repository) -> None:
        self.name, self.revision = repository.name, repository.revision
        self._stamp, self._checkpoint = repository.stamp, Checkpoint(repository)
        if not self._checkpoint.reads_images:
            raise UnsupportedModelError(f"{self.name} reads texts, not images.")
        self.architecture = self._checkpoint.architecture
        self.width = self._checkpoint.width
        self._preprocessor = repository.config("preprocessor_config.json")
        self._patch = self._checkpoint.config.size("patch_size")
        self.framing = Framing.of(self._preprocessor)

    @staticmethod
    def open(name: str, revision: str = "", *, download: bool = True) -> "ImageModel":
        """The last one stays in memory."""
        return _opened(Repository.find(name, revision, download=download))

    def __reduce__(self) -> tuple[object, ...]:
        return ImageModel.open, (self.name, self.revision)

    @functools.cached_property
    def weights(self) -> Weights:
        config, mean, std = self._preprocessor, [0.0], [1.0]
        if config.get("do_normalize", True):
            mean, std = config.get("image_mean", [0.5]), config.get("image_std", [0.5])
        unit = (
            config.get("rescale_factor", 1 / 255)
            if config.get("do_rescale", True)
            else 1
        )
        pixels = {"mean": mean, "std": std}
        scaled = {name: np.array(v, np.float32) / unit for name, v in pixels.items()}
        weights = self._checkpoint.image_weights() | {"pixels": scaled}
        return unstable.eagerly(lambda: jax.device_put(weights))

    def vectors(self, squares: np.ndarray) -> np.ndarray:
        """The first token's last state, for each of `[n, side, side, 3]` in uint8."""
        tokens = 1 + (squares.shape[1] // self._patch) ** 2
        size = packing.batch_size(tokens) // tokens

        def make(places: list[int]) -> np.ndarray:
            vectors = []
            for start in range(0, len(places), size):
                batch = squares[np.resize(places[start : start + size], size)]
                read = functools.partial(_read, shape=self.architecture)
                vectors.append(
                    unstable.eagerly(functools.partial(read, self.weights, batch))
                )
            return np.concatenate(vectors)[: len(places)]

        keys = [square.tobytes() for square in squares]
        return np.stack(remembered(repr((self._stamp, "images")), keys, make))


_opened = functools.lru_cache(1)(ImageModel)


@programs.compiled(work=None)
def _read(weights: Weights, squares: Array, *, shape: Architecture) -> jax.Array:
    with full_precision():
        x = transformer.embed_patches(weights, squares)
        x = transformer.run_on_images(shape, weights["layers"], x)
    return transformer.normalize(weights["norm"], x[:, 0], shape.epsilon)
