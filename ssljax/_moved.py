"""Where released names and import paths are now. Old pickles name them too."""

import importlib
import sys


def _moves(old: str, new: str, modules: str) -> dict[str, str]:
    return {f"{old}.{module}": f"{new}.{module}" for module in modules.split()}


MODULES = {
    **_moves("core", "_base", "checks files numerics progress pytree settings"),
    **_moves("core", "_linalg", "chunks distances matrix neighbors rows sharding"),
    **_moves("core", "_linalg", "sparse sparse_product svd"),
    **_moves("core", "features", "projection scaling"),
    **_moves("interop", "saving", "archive csr decoding encoding fields kinds"),
    **_moves("interop", "saving", "scalars tracing validation"),
    "core.proportions": "estimate.proportions",
    "core.random": "_base.keys",
    "experiment.auto": "auto.learner",
    "experiment.auto_candidates": "auto.candidates",
    "experiment.auto_model": "auto.model",
    "experiment.auto_weighing": "auto.weighing",
    "experiment.evidence": "auto.evidence",
    "interop.saving": "saving.files",
    "shift.calibration": "estimate.calibration",
}
NAMES = {
    **_moves("core", "features", "Projection Standardize TfIdf"),
    **_moves("core.sharding", "_base.numerics", "running_total"),
    **_moves("experiment", "auto", "Explanation Trial cut_ratio weigh_by_loss"),
    **_moves("experiment", "estimate.shares", "estimate_shares"),
    **_moves("experiment.evidence", "estimate.shares", "estimate_shares"),
}


def install() -> None:
    """Make each old path an alias of the new one."""
    for old, new in (MODULES | NAMES).items():
        if old in MODULES:
            value = importlib.import_module(f"ssljax.{new}")
            sys.modules[f"ssljax.{old}"] = value
        else:
            home, _, name = new.rpartition(".")
            value = getattr(importlib.import_module(f"ssljax.{home}"), name)
        parent, _, name = old.rpartition(".")
        # `core.pytree` stays the decorator.
        vars(importlib.import_module(f"ssljax.{parent}")).setdefault(name, value)
