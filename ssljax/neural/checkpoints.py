"""The checkpoint of a network's run: a pytree, and a digest of what the run was."""

import hashlib
import zipfile
from typing import TypeVar

import jax
import numpy as np

from ssljax._base import archive, checkpoints
from ssljax._base.checkpoints import Snapshot
from ssljax._base.checks import float_dtype, is_key
from ssljax._base.files import check_writable
from ssljax._base.pytree import static_values
from ssljax._base.types import Array, FilePath, PyTree

State = TypeVar("State")

_FROM_0_2 = "began_in_0_2"


class Checkpoint:
    """The file of one run, which need not exist yet.

    Attributes:
        planned: How many steps the saved run was to make when it began, or `None`.
        length: How many it was to make when it was saved.
    """

    def __init__(self, path: FilePath) -> None:
        check_writable(path)
        self._path, self._digest = path, b""
        self._saved = checkpoints.read(path, _from_bare_bytes)
        run = {} if self._saved is None else self._saved.run
        self.is_of_version_0_2 = bool(run.get(_FROM_0_2))
        match run:
            case {"planned": int(planned), "length": int(length)}:
                self.planned: int | None = planned
                self.length: int | None = length
            case _:
                self.planned = self.length = None
                if self._saved is not None:
                    raise self.refusal("it trained no network")

    def claim(self, run: PyTree) -> bool:
        """Whether the file is absent, or of this run. It is written as of this run.

        Args:
            run: All that decides the result: the learner, the data and the key.
        """
        described = [_described(value) for value in static_values(run)]
        digest = hashlib.sha256(repr(described).encode())
        for leaf in jax.tree.leaves(run):
            digest.update(_bytes(_to_array(leaf)).data)
        self._digest = digest.digest()
        return self._saved is None or self._saved.run.get("digest") == self._digest

    def write(self, state: PyTree, planned: int, length: int) -> None:
        """Replace the file, all at once."""
        arrays = tuple(map(_to_array, jax.tree.leaves(state)))
        run = {"digest": self._digest, "planned": planned, "length": length}
        run[_FROM_0_2] = self.is_of_version_0_2
        checkpoints.write(self._path, Snapshot(run, arrays))

    def read(self, fresh: State) -> State:
        """The saved state, in the form of `fresh`. It can be read once."""
        saved, self._saved = self._saved, None
        assert saved is not None
        leaves, tree = jax.tree.flatten(fresh)
        sizes = [_to_array(leaf).nbytes for leaf in leaves]
        if [array.nbytes for array in saved.state] != sizes:
            raise self.refusal("the network or the optimizer differs")
        return jax.tree.unflatten(tree, map(_from_array, saved.state, leaves))

    def check_losses(self, saved: np.ndarray, repeated: np.ndarray) -> None:
        """Refuse a run whose first updates now go otherwise, beyond any rounding."""
        if not np.allclose(saved, repeated, rtol=0.01, atol=1e-4, equal_nan=True):
            raise self.refusal(
                "the code of the network, the augmentation or the optimizer has "
                "changed since"
            )

    def refusal(self, cause: str) -> ValueError:
        """The error for a file of another run."""
        return ValueError(
            f"{self._path} is the checkpoint of another run: {cause}. "
            f"{checkpoints.REMEDY}"
        )


def _from_bare_bytes(zipped: zipfile.ZipFile) -> Snapshot:
    """Version 0.2 wrote the digest, and each leaf's bytes under its number."""
    digest, numbers = zipped.read("run"), range(len(zipped.namelist()) - 1)
    state = [np.frombuffer(zipped.read(str(number)), np.uint8) for number in numbers]
    # Its last leaf is the history of a loss.
    length = state[-1].nbytes // float_dtype().itemsize - 1
    run = {"digest": digest, "planned": length, "length": length, _FROM_0_2: True}
    return Snapshot(run, tuple(state))


def _described(value: object) -> str | int | None:
    """A setting as another process would know it: a function by its name alone."""
    if isinstance(value, str | int | None):
        return value
    return getattr(getattr(value, "func", value), "__name__", None)


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _to_array(leaf: Array) -> np.ndarray:
    """A type that npy lacks is held as bytes: the fresh state gives it back."""
    array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    return array if archive.holds_dtype(array.dtype) else _bytes(array)


def _from_array(saved: np.ndarray, like: jax.Array) -> jax.Array:
    if is_key(like):
        bits = _from_array(saved, jax.random.key_data(like))
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(like))
    return jax.device_put(_bytes(saved).view(like.dtype).reshape(like.shape))
