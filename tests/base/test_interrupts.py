"""Ctrl-C ends a fit that would otherwise run for hours."""

import subprocess
import sys

PROGRAM = """
import os, signal, threading
import numpy as np
import ssljax
from ssljax._base import interrupts

def press_soon(program, *arguments):
    program(np.ones(2, np.uint8), *arguments)  # Compiles, and takes no step.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    return run(program, *arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).poisson(1, (20_000, 200))
data = ssljax.Data.from_labels(x, np.arange(len(x)) % 2, labeled=np.arange(len(x)) < 20)
endless = ssljax.EM(ssljax.NaiveBayes(), max_steps=10**7, tol=0)
run = interrupts.run
interrupts.run = lambda p, *a: (press_soon if "fit" in p.__name__ else run)(p, *a)
try:
    endless.fit(data)
except KeyboardInterrupt:
    interrupts.run = run
    print(ssljax.NaiveBayes().fit(data).status)
"""


def test_a_long_fit_stops_and_the_process_goes_on():
    # The process could not exit while the loop still ran.
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.strip()) == (0, "0"), done.stderr
