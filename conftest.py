"""Settings shared by the tests and the doctests."""

import contextlib
import gc
import os
import tempfile

import hypothesis
import jax
import pytest

from ssljax._runtime import backends, effort, programs
from ssljax.inputs.data import Data

os.environ["MPLBACKEND"] = "Agg"
jax.config.update("jax_num_cpu_devices", 4)  # For the tests of sharding.
# Collecting garbage and noting where operations were traced cost an eighth of a run.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_include_full_tracebacks_in_locations", False)

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--optimized", action="store_true", help="compile as users do; slower"
    )
    parser.addoption(
        "--wide", action="store_true", help="take the forms of a GPU or a TPU"
    )


def pytest_configure(config):
    # Tests fit tiny problems, so nearly all their time goes to compiling.
    if config.option.optimized:
        effort._OPTIONS[effort.Effort.QUICK].clear()
    jax.config.update("jax_disable_most_optimizations", not config.option.optimized)
    if jax.__version__.startswith("0.10.") and not config.option.optimized:
        # These halve the time again. Later versions abort on a flag that they lack.
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
            " --xla_cpu_use_fusion_emitters=false"
            " --xla_cpu_parallel_codegen_split_count=1"
        )
    if not jax.config.jax_compilation_cache_dir:
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        for name, value in [
            ("jax_compilation_cache_dir", cache.name),
            ("jax_persistent_cache_min_compile_time_secs", 0),
        ]:
            jax.config.update(name, value)
            os.environ[name.upper()] = str(value)  # For the workers, which share it.


def pytest_collection_finish():
    gc.freeze()  # What was imported stays, so no collection need search it.


def pytest_sessionfinish():
    gc.freeze()  # pytest would search the whole heap five times more.


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """The tests' own `jit`s hold memory maps too, of which Linux allows 65,530."""
    yield
    if programs._count_maps() > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True, scope="session")
def _forms(pytestconfig):
    is_forced = pytestconfig.option.wide
    with backends.forcing(wide=True) if is_forced else contextlib.nullcontext():
        yield


@pytest.fixture(params=["stepwise", "wide"])
def both_forms(request):
    """Run a test with the forms of a CPU, and with those of an accelerator."""
    with backends.forcing(wide=request.param == "wide"):
        yield


@pytest.fixture(autouse=True, scope="session")
def _data_in_doctests(doctest_namespace):
    doctest_namespace["Data"] = Data


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with a tiny pretrained model of each kind."""
    from tests.pretrained import tiny

    return tiny.write_all(tmp_path_factory.mktemp("models"))


@pytest.fixture
def x64():
    """Run a test in float64."""
    with jax.enable_x64(True):
        yield
