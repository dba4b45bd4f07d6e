"""Ctrl-C ends a fit that would otherwise run for hours."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from ssljax._runtime import interrupts
from ssljax._runtime.callbacks import on_host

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
interrupts.run = lambda p, *a, **_: (press_soon if "fit" in p.__name__ else run)(p, *a)
try:
    endless.fit(data)
except KeyboardInterrupt:
    interrupts.run = run
    print(ssljax.NaiveBayes().fit(data).status)

negated = compiled(lambda x: on_host(np.negative, x, x))

def loop(x, count):
    return interrupts.repeat(count, lambda _, x: jax.numpy.cos(x), negated(x))

for program in compiled(loop), compiled(loop):  # The second finds `negated` traced.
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


def test_an_interrupt_within_a_callback_stays_an_interrupt():
    def press(flag):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupts.run(jax.jit(lambda flag: on_host(press, flag, flag)))
