"""Ctrl-C ends a fit that would otherwise run for hours."""

import signal
import subprocess
import sys
import traceback

import jax
import numpy as np
import pytest

import ssljax
from ssljax._runtime import interrupts
from ssljax._runtime.callbacks import on_host
from ssljax._runtime.programs import compiled
from ssljax.core import Step, iterate
from ssljax.core.fitting import checked_fit

PROGRAM = """
import os, signal, threading
import jax
import numpy as np
import ssljax
from ssljax._runtime import interrupts
from ssljax._runtime.callbacks import on_host
from ssljax._runtime.programs import compiled

def press_soon(program, *arguments):
    program(np.ones(2, np.uint8), *arguments)  # Compiles, and takes no step.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    return run(program, *arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).poisson(1, (20_000, 200))
data = ssljax.Data.from_labels(x, np.arange(len(x)) % 2, labeled=np.arange(len(x)) < 20)
endless = ssljax.EM(ssljax.NaiveBayes(), max_steps=10**7, tol=0)
run = interrupts.run
is_fit = lambda program: "checked_fit" in str(program.args)
interrupts.run = lambda p, *a: (press_soon if is_fit(p) else run)(p, *a)
try:
    endless.fit(data)
except KeyboardInterrupt:
    interrupts.run = run
    print(ssljax.NaiveBayes().fit(data).status)

negated = compiled(lambda x: on_host(np.negative, x, x))

def loop(x, count):
    return interrupts.repeat(count, lambda _, x: jax.numpy.cos(x), negated(x))

program = compiled(loop)
program(np.ones(10_000, "float32"), 0)
try:
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    program(np.ones(10_000, "float32"), 2**31 - 1)
except KeyboardInterrupt:
    print(signal.set_wakeup_fd(-1))
"""


def test_a_long_fit_stops_and_the_process_goes_on():
    # The process could not exit while the loop still ran.
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.split()) == (0, ["0", "-1"]), done.stderr


def test_a_callback_reads_the_programs_own_memory():
    # JAX's copy would hide the flag, and can wait for ever on a machine with one core.
    def program(flag):
        def look(seen):
            return np.bool_(np.shares_memory(seen, flag) and not seen.flags.writeable)

        return jax.jit(lambda flag: on_host(look, np.True_, flag))(flag)

    assert interrupts.run(program)


@pytest.mark.parametrize("ours", [True, False])
def test_an_interrupt_within_a_callback_stays_an_interrupt(ours, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))

    def press(x):
        signal.raise_signal(signal.SIGINT)
        return x

    def fail(x):
        raise ValueError("Not a KeyboardInterrupt")

    def call(function):
        host = on_host if ours else jax.pure_callback
        return compiled(lambda x: host(function, x, x))(np.float32(1))

    with pytest.raises(KeyboardInterrupt):
        call(press)
    with pytest.raises(Exception, match="Not a KeyboardInterrupt"):
        call(fail)
    assert call(np.negative) == -1


def quarter(x):
    return iterate(lambda x, _: Step(x / 2, {}), Step(x, {}), max_steps=2).model


def with_rules():
    function = jax.custom_vjp(lambda x: quarter(x))
    function.defvjp(lambda x: (quarter(x), None), lambda _, change: (quarter(change),))
    return function


def scanned(function):
    def body(x, _):
        return function(x), None

    return lambda x: jax.lax.scan(body, x, length=1)[0]


def on_devices(function):
    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(function, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())


@pytest.mark.parametrize(
    "wrap", [jax.jit, jax.checkpoint, scanned, on_devices, compiled]
)
@pytest.mark.parametrize("differentiate", [False, True])
def test_no_flag_stays_in_a_trace_that_jax_keeps(wrap, differentiate):
    kept = wrap(with_rules())
    function = jax.grad(kept) if differentiate else kept
    x, expected = np.float32(8), 0.25 if differentiate else 2
    assert compiled(lambda x: function(x))(x) == expected
    assert compiled(lambda x: function(x))(x) == expected
    assert jax.jit(function)(x) == expected


def test_the_flag_reaches_only_the_traces_that_are_handed_it():
    def steps(x):
        handed = interrupts.interruptible(quarter)
        inner = jax.lax.map(handed, x), jax.vmap(handed)(x), compiled(quarter)(x)
        return quarter(x), *inner, jax.lax.map(quarter, x)

    def program(flag, x):
        with interrupts.watching(flag):
            return steps(x)

    with jax.checking_leaks():
        results = jax.jit(program)(np.ones(2, np.uint8), np.full(1, 8, np.float32))
    assert np.ravel(results).tolist() == [8, 8, 8, 8, 2]


LINEAR = ssljax.LogisticRegression()


@pytest.mark.parametrize(
    "learner",
    [
        ssljax.LinearSVM(),
        ssljax.LabelPropagation(),
        ssljax.TriTraining(LINEAR, textbook=True),
        ssljax.RandomSubspaces(ssljax.Perceptron()),
        ssljax.LabelShift(LINEAR),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_the_loops_inside_a_learners_own_maps_get_the_flag(learner, monkeypatch):
    def spy(step, may_go_on=interrupts.may_go_on):
        # That loop is short, and its trace is shared.
        if all(f.name != "hold_proportions" for f in traceback.extract_stack()):
            flags.append(interrupts.watched())
        return may_go_on(step)

    def program(flag, data):
        with interrupts.watching(flag):
            return checked_fit(learner, data, jax.random.key(0), True)

    flags, y = [], np.arange(20) % 2
    monkeypatch.setattr(interrupts, "may_go_on", spy)
    data = ssljax.Data.from_labels(np.eye(20, 100), y, labeled=np.arange(20) < 10)
    jax.eval_shape(program, np.zeros(2, np.uint8), data)
    assert flags
    assert all(flag is not None for flag in flags)
