"""What a model remembers of which rows were labeled, so that an audit can avoid them.

Stored traces depend on `row_keys`, so its result for a row never changes.
"""

import dataclasses
import math
import weakref
import zlib

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax._base.types import PyTree
from ssljax._linalg import matrix
from ssljax.core.encoders import VECTORS, Encoder
from ssljax.core.placement import sample_of
from ssljax.core.rows import Rows
from ssljax.core.source import Source

# One in eight of all rows then has the residue of some labeled row.
_RESIDUES_PER_ROW = 7.5
_LARGEST_MODULUS = 2**31 - 1
_MOST_LABELED, _MOST_UNLABELED = 2**16, 2**14
_FEWEST_TO_DIGEST = 16
# So many different rows are not all repeated equally often by chance.
_FEWEST_FOR_A_MULTIPLE = 8
_BLOCK_ENTRIES = 2**20


@dataclasses.dataclass(frozen=True, repr=False)
class Trace:
    """A lossy sketch. It marks the labeled rows, and one in eight of all other rows.

    So it confirms no single row, while many labeled rows together show. All traces are
    equal, so that they never change a model's structure as a pytree.

    Attributes:
        residues: Those of the keys of labeled rows that no unlabeled row repeats.
        modulus: What the keys were divided by.
        digest: 16 bits of the whole sequence of labeled rows; 0 if it is short.
        num_rows: How many training rows stood in for new ones, each in turn.
        num_matches: How many of them equaled a row that the others would mark.
        num_repeats: How many of them equaled any other row.
    """

    stored_as = "trace"

    residues: tuple[stored.Index, ...] = ()
    modulus: stored.Size = 1
    digest: stored.Index = 0
    num_rows: stored.Index = 0
    num_matches: stored.Index = 0
    num_repeats: stored.Index = 0

    @classmethod
    def of(cls, data: Rows, *, is_exact: bool = False) -> "Trace":
        """Empty if the rows are traced or sharded. An exact one must not be kept."""
        if data.layout is not None or checks.is_traced(data):
            return cls()
        if isinstance(data.x, Source) and not is_exact:
            return cls.of(sample_of(data)) if data.x.mesh is None else cls()
        present = np.asarray(data.weight) > 0
        with jax.ensure_compile_time_eval():  # A jitted function may close over them.
            labeled = np.asarray(data.labeled)
        keys = _cached_keys(data)[present]
        return cls.of_keys(keys, labeled[present], is_exact=is_exact)

    @classmethod
    def of_keys(
        cls, keys: np.ndarray, labeled: np.ndarray, *, is_exact: bool
    ) -> "Trace":
        """From each row's key, and whether it has a label."""
        own, rest = keys[labeled], keys[~labeled]
        digest = digest_of(own)
        if not is_exact:
            own, rest = _thinned(own, _MOST_LABELED), _thinned(rest, _MOST_UNLABELED)
        own, counts = np.unique(own, return_counts=True)
        own = own.repeat(without_multiple(counts))
        distinct, kinds = np.unique(np.concatenate([own, rest]), return_inverse=True)
        is_own = np.arange(len(kinds)) < len(own)
        owns = np.bincount(kinds[is_own], minlength=len(distinct))
        rests = np.bincount(kinds[~is_own], minlength=len(distinct))
        lone = distinct[rests == 0]
        modulus = math.ceil(_RESIDUES_PER_ROW * len(lone)) or 1
        modulus = _LARGEST_MODULUS if is_exact else modulus

        matches = (owns[kinds] > is_own) & (rests[kinds] == ~is_own)
        repeats = (owns + rests)[kinds] > 1
        # Labeled rows may have been copied. Then the others give a tighter bound.
        if (matches[~is_own].sum() + 5) * len(kinds) < (matches.sum() + 5) * len(rest):
            matches, repeats = matches[~is_own], repeats[~is_own]
        return cls(
            residues=tuple(np.unique(lone % np.uint64(modulus)).tolist()),
            modulus=modulus,
            digest=digest,
            num_rows=len(matches),
            num_matches=int(matches.sum()),
            num_repeats=int(repeats.sum()),
        )

    @property
    def false_rate(self) -> float:
        """The share of all other rows that it marks."""
        return len(self.residues) / self.modulus

    def marks(self, keys: np.ndarray) -> np.ndarray:
        """Whether each row may have been labeled."""
        return np.isin(keys % np.uint64(self.modulus), self.residues)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "Trace()"

    def check_stored(self) -> None:
        is_sound = max(self.num_matches, self.num_repeats) <= self.num_rows
        stored.require(is_sound and self.false_rate <= 1, "its counts do not agree.")


def without_multiple(counts: np.ndarray) -> np.ndarray:
    """How often each row occurs, but for any copying of all of them."""
    is_telling = len(counts) >= _FEWEST_FOR_A_MULTIPLE
    return counts // np.gcd.reduce(counts) if is_telling else counts


def digest_of(keys: np.ndarray) -> int:
    """Of a sequence of rows that is too long to guess; else 0."""
    if len(keys) < _FEWEST_TO_DIGEST or (keys == keys[0]).all():
        return 0
    return 1 + zlib.crc32(keys.astype("<u8").tobytes()) % 2**16


def row_keys(x: PyTree, encoder: Encoder | None) -> np.ndarray:
    """64 bits for each encoded row, whether it is dense, sparse or cut into views."""
    if isinstance(x, Source):
        return np.concatenate([row_keys(block, encoder) for block in x.blocks()])
    parts = jax.tree.leaves(x, is_leaf=matrix.is_sparse)
    parts = [p if scipy.sparse.issparse(p) else matrix.to_host(p) for p in parts]
    parts = [part.reshape(part.shape[0], -1) for part in parts]
    widths = np.cumsum([part.shape[1] for part in parts])
    factors = _mixed(np.arange(1, widths[-1] + 1, dtype=np.uint64)) | np.uint64(1)
    blocks = () if encoder is None else encoder.blocks
    for block in blocks:
        # The last digits of a text's vectors depend on the batch. Its counts do not.
        if block.kind in VECTORS and any(each.kind == "counts" for each in blocks):
            factors[block.start : block.stop] *= block.is_of_pictures
    return _mixed(np.sum([*map(_sums, parts, np.split(factors, widths[:-1]))], 0))


def _sums(part: matrix.HostMatrix, factors: np.ndarray) -> np.ndarray:
    """Sums of integers are exact in any order, and zeros add nothing."""

    def bits(values: np.ndarray) -> np.ndarray:
        unsigned_zeros = values.astype(np.float32) + np.float32(0)
        return unsigned_zeros.view(np.uint32).astype(np.uint64)

    if isinstance(part, np.ndarray):
        blocks = np.array_split(part, 1 + part.size // _BLOCK_ENTRIES)
        return np.concatenate([bits(block) @ factors for block in blocks])
    entries = bits(part.data), part.indices, part.indptr
    return scipy.sparse.csr_array(entries, part.shape) @ factors


def _mixed(bits: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _thinned(keys: np.ndarray, most: int) -> np.ndarray:
    return keys[:: math.ceil(len(keys) / most) or 1]


_last: list[tuple[list[weakref.ref[jax.Array]], np.ndarray]] = []


def _cached_keys(data: Rows) -> np.ndarray:
    """The same rows are often fitted again, in less time than their keys take."""
    leaves = jax.tree.leaves(data.x)
    for known, keys in _last[:]:
        if [id(leaf()) for leaf in known] == [*map(id, leaves)]:
            return keys
    keys = row_keys(data.x, data.encoder)
    if leaves and all(
        isinstance(leaf, jax.Array) for leaf in leaves
    ):  # Others can change.
        _last[:] = [([*map(weakref.ref, leaves)], keys)]
    return keys
