"""A loop by hand beside `fit`, rows on disk beside rows in memory, and grids."""

import functools
import gc
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import ssljax
from benchmarks import report, synthetic, timing
from benchmarks.peers import fix_match

BAYES = ssljax.NaiveBayes(0.1)
EMS = {
    "textbook": ssljax.EM(BAYES, max_steps=10, tol=0, textbook=True),
    "default": ssljax.EM(ssljax.NaiveBayes()),
}
_PART = 50_000  # Rows that are made up at a time.


def network(updates):
    base = ssljax.Gradient(
        fix_match.init,
        fix_match.apply,
        learning_rate=fix_match.RATE,
        batch_size=fix_match.LABELED,
    )
    return ssljax.FixMatch(base, fix_match.WARP, updates=updates, progress=False)


def images(rows):
    x, y = synthetic.images(rows)
    return ssljax.Data.from_arrays(x, y, labeled=np.arange(rows) < fix_match.LABELS)


@functools.partial(jax.jit, static_argnums=2)
def by_scan(learner, data, steps):
    trainer = learner.trainer(data)
    first = trainer.init(jax.random.key(0))
    state, _ = jax.lax.scan(lambda state, _: trainer.step(state), first, length=steps)
    return trainer.model(state)


def print_loop(title, learner, data, steps, repeats=15):
    def by_hand():
        trainer = learner.trainer(data)
        state = trainer.init(jax.random.key(0))
        for _ in range(steps):
            state, _ = trainer.step(state)
        return trainer.model(state)

    fit, loop, scanned = timing.race(
        lambda: learner.fit(data).model,
        by_hand,
        functools.partial(by_scan, learner, data, steps),
        repeats=repeats,
    )
    found = [each.result.predict_proba(data.x) for each in (fit, loop)]
    report.row(
        title,
        *map(report.digits, (fit.first, fit.warm, loop.first, loop.warm)),
        *(f"{each.warm / fit.warm:.2f}" for each in (loop, scanned)),
        f"{float(abs(found[0] - found[1]).max()):.0e}",
    )


def own_loop():
    """A Python loop over `trainer` beside `fit`: the time, and the largest gap."""
    times = "`fit`, first", "Warm", "Loop, first", "Warm"
    report.header("Work", *times, "Ratio", "Ratio of a `scan`", "Gap")
    texts = synthetic.documents(20_000, 20, labels_per_class=5)[-1]
    print_loop("`EM`, textbook", EMS["textbook"], texts, 10)
    print_loop("`EM`, no settings", EMS["default"], texts, 10)
    print_loop("`FixMatch`, 500 updates", network(500), images(5000), 500, repeats=5)


def print_memmap(path, updates):
    x, learner = np.load(path, mmap_mode="r"), network(updates)
    y, in_memory = np.arange(len(x)) % 10, images(5000)
    with timing.PrivateMemory() as memory:
        data = ssljax.Data.from_source(x, y, labeled=np.arange(len(y)) < 100)
        disk, peer = timing.race(
            lambda: learner.fit(data), lambda: learner.fit(in_memory), repeats=3
        )
    times = map(report.digits, (disk.first, disk.warm, peer.warm))
    title = f"`FixMatch`, {x.nbytes / 1e9:.1f} GB"
    report.row(title, *times, f"{peer.warm / disk.warm:.2f}", memory)


class Documents:
    """Sparse rows from three files, of which it maps nothing."""

    def __init__(self, folder, words):
        self.starts, self.words = np.load(folder / "starts.npy"), words
        self.files = [(folder / name).open("rb") for name in ("values", "columns")]

    def __len__(self):
        return len(self.starts) - 1

    def __getitem__(self, row):
        start, stop = self.starts[row : row + 2].tolist()
        parts = []
        for file, dtype in zip(self.files, (np.float32, np.int32), strict=True):
            file.seek(4 * start)
            parts.append(np.frombuffer(file.read(4 * (stop - start)), dtype))
        return scipy.sparse.csr_array((*parts, [0, stop - start]), (1, self.words))


def write_documents(folder, rows):
    x = synthetic.documents(_PART, 20, 100_000, 130)[0]
    copies = rows // _PART
    for name, part in ("values", x.data), ("columns", x.indices.astype(np.int32)):
        with (folder / name).open("wb") as file:
            for _ in range(copies):
                part.tofile(file)
    np.save(folder / "starts.npy", np.cumsum([0, *np.tile(np.diff(x.indptr), copies)]))


def print_documents(folder, names):
    source = Documents(folder, 100_000)
    y = np.arange(len(source)) % 20
    data = ssljax.Data.from_source(source, y, labeled=np.arange(len(y)) < 400)
    for name in names:  # The first also copies the rows to a temporary file.
        with timing.PrivateMemory() as memory:
            seconds = timing.seconds(EMS[name].fit, data)[0]
        title = f"`EM`, {name}, {len(y):,} documents"
        report.row(title, report.digits(seconds), "", "", "", memory)


def on_disk(
    *, parts=("memmap", "documents"), gigabytes=8.0, rows=10**6, learners=tuple(EMS)
):
    """`FixMatch` on a memmap, and ten rounds of `EM` on documents in files."""
    report.header("Work", "First call", "Warm", "In memory", "Speed", "Private GB")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "memmap" in parts:
            part = synthetic.images(_PART)[0]
            with (folder / "images.npy").open("wb") as file:
                copies = int(np.ceil(gigabytes * 1e9 / part.nbytes))
                header = np.lib.format.header_data_from_array_1_0(part)
                header["shape"] = copies * _PART, *part.shape[1:]
                np.lib.format.write_array_header_1_0(file, header)
                for _ in range(copies):
                    part.tofile(file)
            timing.in_fresh_process(print_memmap, folder / "images.npy", 2000)
        if "documents" in parts:
            write_documents(folder, rows)
            timing.in_fresh_process(print_documents, folder, learners)


def grids():
    """What a sweep of settings and draws compiles, and what a grid holds."""
    _, y, data = synthetic.documents(2000, labels_per_class=400)
    masks = np.arange(len(y)) // 25 == np.arange(5)[:, None]
    settings = {"base.alpha": [0.1, 0.3, 1, 3], "unlabeled_weight": [0.1, 0.3, 0.6, 1]}
    learners = ssljax.grid(EMS["default"], settings)
    compiled, start = timing.compilations(), time.perf_counter()
    ssljax.sweep(learners, data, labeled=masks, keep=lambda fit: fit.num_steps)
    print(
        f"16 settings by 5 draws of EM: {time.perf_counter() - start:.0f} s. "
        f"The longest compilations took {np.sort(compiled)[::-1][:3].round(1)} s."
    )

    def held():
        gc.collect()
        return sum(array.nbytes for array in jax.live_arrays())

    start = jnp.zeros((4096, 4096))
    before, rates = held(), {"learning_rate": np.geomspace(1e-4, 0.1, 16)}
    learners = ssljax.grid(ssljax.Gradient(None, jnp.matmul, start=start), rates)
    print(
        f"A network of {start.nbytes / 1e6:.0f} MB: a grid of {len(learners)} learning "
        f"rates adds {held() - before:,} bytes."
    )
