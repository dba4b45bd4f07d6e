"""The epochs of a training run: schedule, loss history, progress and checkpoints."""

import functools
import itertools
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from ssljax._base import checkpoints, checks, files
from ssljax._base.checkpoints import Snapshot
from ssljax._base.settings import Real, Settings
from ssljax._base.types import Array, FilePath
from ssljax._linalg.arrays import lengthened
from ssljax.core.fit import Fit, Status
from ssljax.embeddings import sampling
from ssljax.embeddings.cooccurrences import Cooccurrences
from ssljax.embeddings.corpus import Corpus
from ssljax.embeddings.descent import Batch, Objective, Tables, descend
from ssljax.embeddings.vectors import WordVectors

Source = Corpus | Cooccurrences

STEPS_PER_CHUNK = 256
BLOCK = 32
# Below this many examples an epoch, wide steps would be too few to learn from.
_WIDE_FROM = 500_000
# Ctrl-C cannot stop a compiled call, so one gathers at most about this many numbers.
_WORK_PER_CALL = 1 << 27
_LEAST_DECAY = 1e-4
_STEPS_FOR_FIRST_LOSS = 16
_BAR_FORMAT = "{l_bar}{bar}| {n:.2f}/{total} epochs [{elapsed}<{remaining}{postfix}]"


class Trainer(Protocol):
    """The settings that `run` goes by."""

    @property
    def epochs(self) -> int: ...

    @property
    def learning_rate(self) -> Real: ...

    @property
    def progress(self) -> bool: ...


class Plan(NamedTuple):
    """What a trainer hands to `run`.

    Attributes:
        objective: What to descend.
        initialize: Makes the first tables.
        chunks: Yields one epoch's chunks, each with the number of steps it fills.
        steps_per_epoch: The expected sum of those numbers.
    """

    objective: Objective
    initialize: Callable[[np.random.Generator], Tables[np.ndarray]]
    chunks: Callable[[np.random.Generator], Iterator[tuple[Batch[np.ndarray], int]]]
    steps_per_epoch: float


def step_shape(examples_per_epoch: float) -> tuple[int, int]:
    """The lanes in a step, and the blocks of `BLOCK` examples in a lane."""
    return (2, 16) if examples_per_epoch >= _WIDE_FROM else (1, 1)


def into_chunks(
    blocks: Batch[np.ndarray], shape: tuple[int, int], random: np.random.Generator
) -> Iterator[tuple[Batch[np.ndarray], int]]:
    """Shuffle arrays of blocks into chunks, the last one padded with zeros."""
    per_step = shape[0] * shape[1]
    per_chunk = STEPS_PER_CHUNK * per_step

    def arrange(chosen: np.ndarray, array: np.ndarray) -> np.ndarray:
        chunk = lengthened(array[chosen], per_chunk)
        return chunk.reshape(STEPS_PER_CHUNK, *shape, *array.shape[1:])

    order = random.permutation(len(blocks.words))
    for start in range(0, len(order), per_chunk):
        chosen = order[start : start + per_chunk]
        chunk = jax.tree.map(functools.partial(arrange, chosen), blocks)
        yield chunk, -(-len(chosen) // per_step)


def random_rows(
    random: np.random.Generator, count: int, dim: int, *, width: int
) -> np.ndarray:
    """Short random vectors, followed by zeros up to `width` columns."""
    rows = np.zeros((count, width), checks.float_dtype())
    rows[:, :dim] = (random.random((count, dim), np.float32) - 0.5) * (0.8 / dim**0.5)
    return rows


def check_fit(trainer: Settings, source: object) -> None:
    """Refuse anything but one concrete trainer and a source of pairs."""
    if not isinstance(source, Source):
        raise TypeError(
            f"corpus must be a Corpus or Cooccurrences, got {type(source).__name__}. "
            "Build one with Corpus.from_file, Corpus.from_sentences or Cooccurrences."
        )
    if checks.is_traced(trainer) or any(map(np.ndim, jax.tree.leaves(trainer))):
        raise TypeError(
            f"{type(trainer).__name__} trains from the host, so its settings must be "
            "plain numbers. Loop over them in Python, outside jit, vmap and sweep."
        )


def as_model(
    source: Source, tables: Tables[np.ndarray], dim: int, score: str = "dot"
) -> WordVectors:
    """Name the rows of the tables. A column after the first `dim` holds biases."""
    words, contexts = tables
    has_biases = words.shape[1] > dim
    return WordVectors(
        source.words,
        words[:, :dim],
        counts=source.counts if isinstance(source, Corpus) else source.word_totals,
        contexts=_context_names(source),
        context_vectors=contexts[:, :dim],
        word_biases=words[:, dim] if has_biases else None,
        context_biases=contexts[:, dim] if has_biases else None,
        metric="cosine" if score == "dot" else "euclidean",
        score=score,
    )


def _context_names(source: Source) -> tuple[str, ...]:
    return source.words if isinstance(source, Corpus) else source.contexts


def run(
    trainer: Trainer,
    source: Source,
    plan: Plan,
    key: jax.Array | None,
    checkpoint: FilePath | None,
) -> tuple[Tables[np.ndarray], list[float]]:
    """Train. Return the tables, and the loss at the start and in each epoch.

    An epoch's draws depend on its number and `key` alone, so a run can be resumed.
    """
    if isinstance(source, Cooccurrences) and source.counts.data.max() < 1:
        raise ValueError(
            f"No count of corpus reaches 1, so {type(trainer).__name__} would learn "
            "next to nothing. Multiply probabilities by the number of pairs seen."
        )
    saved = (
        None if checkpoint is None else _Checkpoint(checkpoint, trainer, source, key)
    )
    tables, history = (saved and saved.load()) or _start(plan, key)
    done, epochs = len(history) - 1, trainer.epochs
    with tqdm(
        desc=type(trainer).__name__,
        initial=done,
        total=epochs,
        disable=not trainer.progress,
        bar_format=_BAR_FORMAT,
    ) as bar:
        for epoch in range(done, epochs):
            tables, loss = _run_epoch(trainer, plan, tables, epoch, key, bar)
            if np.isnan(loss) and _are_finite(tables):
                raise ValueError(
                    f"Subsampling left no pair of words in epoch {epoch + 1}. For so "
                    "small a corpus, pass subsample=0."
                )
            history.append(loss)
            bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
            if saved:
                saved.save(tables, history)
    if not _are_finite(tables):
        raise FloatingPointError(
            f"Training diverged at learning_rate={trainer.learning_rate}. Lower it."
        )
    return jax.tree.map(np.asarray, tables), history


def finished(model: WordVectors, history: list[float]) -> Fit[WordVectors]:
    """The fit of a `run`, whose steps are epochs."""
    status, epochs = jnp.int32(Status.MAX_STEPS), jnp.int32(len(history) - 1)
    objective = jax.device_put(np.array(history))
    return Fit.without_targets(model, status, epochs, {"objective": objective})


def _are_finite(tables: Tables) -> bool:
    return all(np.isfinite(np.asarray(table)).all() for table in tables)


def _start(plan: Plan, key: jax.Array | None) -> tuple[Tables, list[float]]:
    """The first tables, and their loss as measured by a few steps of size zero."""
    tables = Tables(*map(jnp.array, plan.initialize(sampling.generator(key, 1))))
    loss: Array = np.zeros(2)
    if first := next(plan.chunks(sampling.generator(key, 2)), None):
        decays = np.zeros(STEPS_PER_CHUNK, checks.float_dtype())
        steps = min(first[1], _STEPS_FOR_FIRST_LOSS)
        tables, loss = descend(plan.objective, tables, first[0], 0.0, decays, steps, 0)
    return tables, [_mean(loss)]


def _run_epoch(
    trainer: Trainer,
    plan: Plan,
    tables: Tables,
    epoch: int,
    key: jax.Array | None,
    bar: tqdm,
) -> tuple[Tables, float]:
    total, steps_done, running = np.zeros(2), 0, np.zeros(2)
    for chunk, steps in plan.chunks(sampling.generator(key, 2 + epoch)):
        through = (steps_done + np.arange(STEPS_PER_CHUNK)) / plan.steps_per_epoch
        position = epoch + np.minimum(through, 1)
        decays = np.maximum(1 - position / trainer.epochs, _LEAST_DECAY)
        decays = decays.astype(checks.float_dtype())
        rate = float(trainer.learning_rate)
        for start, stop in _calls(tables, chunk, steps):
            tables, loss = descend(
                plan.objective, tables, chunk, rate, decays, stop, start
            )
            # Waiting for the call before keeps the host just one call ahead.
            total += np.asarray(running)
            running = loss
        steps_done += steps
        bar.update(position[0] - bar.n)
    total += np.asarray(running)
    bar.update(epoch + 1 - bar.n)
    return tables, _mean(total)


def _calls(
    tables: Tables, chunk: Batch[np.ndarray], steps: int
) -> Iterator[tuple[int, int]]:
    """Divide the steps of a chunk into equal ranges, each of them brief."""
    rows = chunk.words[0].size + chunk.contexts[0].size
    # Besides its own entries, a row may have a score with each word of a block.
    work = steps * rows * (tables.words.shape[1] + BLOCK)
    count = min(steps, -(-work // _WORK_PER_CALL))
    return itertools.pairwise(steps * i // count for i in range(count + 1))


def _mean(loss: Array) -> float:
    total, weight = np.asarray(loss).tolist()
    return total / weight if weight else np.nan


class _Checkpoint:
    """A file with the state after the last whole epoch of one particular run."""

    def __init__(
        self, path: FilePath, trainer: Trainer, source: Source, key: jax.Array | None
    ) -> None:
        files.check_writable(path)
        self._path = path
        settings = dict(vars(trainer))
        del settings["progress"]
        self._run: dict[str, object] = {
            "trainer": type(trainer).__name__,
            **{name: np.asarray(value).item() for name, value in settings.items()},
            "key": sampling.key_seed(key),
            "corpus": _checksum(source),
            "precision": str(checks.float_dtype()),
        }

    def save(self, tables: Tables, history: list[float]) -> None:
        state = *map(np.asarray, tables), np.array(history)
        checkpoints.write(self._path, Snapshot(self._run, state))

    def load(self) -> tuple[Tables, list[float]] | None:
        saved = checkpoints.read(self._path, _from_named_arrays)
        if saved is None:
            return None
        if changed := [
            k for k, value in self._run.items() if saved.run.get(k) != value
        ]:
            raise ValueError(
                f"checkpoint {self._path} is from a run that differs in "
                f"{', '.join(changed)}. {checkpoints.REMEDY}"
            )
        words, contexts, history = saved.state
        return Tables(jnp.array(words), jnp.array(contexts)), history.tolist()


def _from_named_arrays(zipped: zipfile.ZipFile) -> Snapshot:
    """Version 0.2 wrote its checkpoints with `np.savez`, and the run as JSON."""

    def read(name: str) -> np.ndarray:
        with zipped.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member)

    state = read("words"), read("contexts"), read("history")
    return Snapshot(dict(json.loads(read("run").item())), state)


def _checksum(source: Source) -> int:
    if isinstance(source, Corpus):
        arrays = [source.ids]
    else:
        arrays = [source.counts.data, source.counts.indices, source.counts.indptr]
    checksum = zlib.crc32(json.dumps([source.words, _context_names(source)]).encode())
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
