"""Two real processes, joined on the loopback interface. Each runs this file."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse

import ssljax

LEARNER = ssljax.EM(ssljax.NaiveBayes(), max_steps=5, tol=0, textbook=True)
ALPHAS = {"alpha": [1.0, 2.0, 3.0]}
CLASSES = ["a", "b", "c"]


def rows(part=slice(None), classes=CLASSES):
    y = np.arange(101) % 3
    x = np.random.default_rng(0).poisson(np.where(np.arange(9) % 3 == y[:, None], 2, 1))
    return ssljax.Data.from_labels(
        scipy.sparse.csr_array(x[part]),
        np.array(CLASSES)[y[part]],
        labeled=(np.arange(101) < 12)[part],
        classes=classes,
    )


def results(data, **options):
    whole = rows()
    swept = ssljax.sweep(ssljax.grid(LEARNER.base, ALPHAS), whole, **options).targets
    return {"fit": LEARNER.fit(data).model.predict_proba(whole.x), "sweep": swept}


class Counted:
    def __init__(self):
        self.x, self.reads = np.asarray(rows().x.todense()), set()

    def __len__(self):
        return len(self.x)

    def __getitem__(self, number):
        self.reads.add(number)
        return self.x[number]


def from_source(place):
    source, whole = Counted(), rows()
    y = np.array(CLASSES)[np.arange(101) % 3]
    data = place(ssljax.Data.from_source(source, y, labeled=np.asarray(whole.labeled)))
    found = {"blocks": LEARNER.fit(data).model.predict_proba(whole.x)}
    share = len(source.reads) / len(source)
    base = ssljax.Gradient(None, lambda w, x: x @ w, start=np.zeros((9, 3)))
    network = ssljax.neural.LabelsOnly(base, updates=5).fit(data).model
    return found | {"batches": network.params}, share


def work(address, number, path):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=number,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )
    mesh = jax.make_mesh((4,), ("rows",))
    part = [slice(30), slice(30, None)][number]  # The second has no labeled row.
    with pytest.raises(ValueError, match="the same rows"):
        rows().shard(mesh)
    with pytest.raises(ValueError, match="differ in their classes"):
        rows(part, CLASSES + ["d"] * number).shard(mesh)
    data = rows(part).shard(mesh)
    assert data.num_rows == 101
    found, share = from_source(lambda data: data.shard(mesh))
    assert share < 0.55
    np.savez(path, **results(data, mesh=mesh), **found)


def test_each_process_loads_its_own_rows_and_gets_the_whole_model(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # A proxy would carry the connection away from this machine.
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    env |= {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    paths = [tmp_path / f"{number}.npz" for number in range(2)]
    workers = [
        subprocess.Popen([sys.executable, __file__, address, str(i), path], env=env)
        for i, path in enumerate(paths)
    ]
    try:
        expected = results(rows()) | from_source(lambda data: data)[0]
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for path in paths:
        with np.load(path) as saved:
            for name, values in expected.items():
                np.testing.assert_allclose(saved[name], values, atol=1e-4)


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2]), sys.argv[3])
