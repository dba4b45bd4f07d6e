"""Jobs in threads give what they would in turn, and stop together."""

import os
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

import ssljax
from ssljax._runtime import interrupts, programs, threads


@pytest.fixture(autouse=True)
def _several_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)


def where(_):
    return threading.current_thread(), jnp.result_type(float)


def test_jobs_get_the_callers_settings_or_else_run_in_turn():
    here = threading.current_thread()
    assert {thread for thread, _ in threads.each(where, "ab")} == {here}
    with threads.allowed(True), jax.enable_x64(True):
        for thread, dtype in threads.each(where, "ab"):
            assert thread is not here
            assert dtype == np.float64
        with jax.numpy_rank_promotion("raise"):
            assert {thread for thread, _ in threads.each(where, "ab")} == {here}


def test_a_failure_ends_the_loops_of_the_other_jobs():
    @programs.compiled
    def endless(x):
        return interrupts.repeat(2**31 - 1, lambda _, x: jnp.sin(x @ x), x)

    def job(fails):
        if fails:
            started.wait()
            raise ZeroDivisionError
        started.set()
        finished.append(endless(np.eye(40, dtype=np.float32)))

    started, finished = threading.Event(), []
    with threads.allowed(True), pytest.raises(ZeroDivisionError):
        threads.each(job, [False, True])
    assert not finished


def test_a_shared_value_is_computed_once():
    class Slow:
        @threads.once
        def value(self):
            threading.Event().wait(0.05)
            return object()

    slow = Slow()
    with threads.allowed(True):
        assert len(set(threads.each(lambda _: slow.value, range(4)))) == 1


def test_blas_gets_its_threads_back_when_the_last_block_ends():
    def counts():
        found = threadpoolctl.threadpool_info()
        return {each["num_threads"] for each in found if each["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = counts(), threads.serial_blas(), threads.serial_blas()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before


def test_auto_gives_the_same_in_threads_as_in_turn(monkeypatch):
    texts = ["rain and wind", "a late goal", "wind then snow", "goal by the striker"]
    data = ssljax.Data.from_texts(texts, ["weather", "sport", None, None])
    together = ssljax.Auto().fit(data)
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    np.testing.assert_allclose(ssljax.Auto().fit(data).targets, together.targets, 1e-5)
