"""Run one benchmark: python -m benchmarks NAME DATA [OPTIONS].

A benchmark is a function. It takes the data folder, if it reads any, and its
keyword-only parameters are its options.
"""

import argparse
import inspect
import os
import pkgutil
import sys
import warnings
from pathlib import Path

TOPICS = {
    "speed": ["speed", "neighbor-indexes", "s3vm-speed"],
    "device": ["device"],
    "auto": ["auto-raw", "auto-newsgroups", "auto-counts", "auto-noise", "forest"],
    "coverage": ["coverage"],
    "auto_matrices": ["auto-matrices"],
    "labeling": ["labeling", "out-of-scope"],
    "audits": ["audits"],
    "classes": [
        *("class-promises", "after-suggest", "small-classes"),
        *("rows-and-files", "doubts"),
    ],
    "supervision": ["votes", "multilabel", "positives", "other-intents"],
    "encoding": ["encoding"],
    "encoders": ["sentences", "default-encoder", "setfit", "pictures"],
    "fine_tuning": ["fine-tuning"],
    "files": ["files"],
    "defaults": ["defaults"],
    "semi": ["em", "bootstrapping", "ssl-book"],
    "senses": ["senses", "seed-labels", "seed-words"],
    "graphs": ["cora", "graph-newsgroups", "direct-solve"],
    "networks": ["networks"],
    "shift": [
        *("density-ratios", "newsgroup-pairs", "sense-domains"),
        *("divergence", "label-shift", "amazon"),
    ],
    "embeddings": ["word-vectors", "word-features", "corpus-growth"],
    "structured": ["tagging", "spans", "genres", "genre-weights"],
    "bounds": [
        *("bounds", "certificates", "text-certificates"),
        *("pmi-dimensions", "pmi-trainers"),
    ],
    "first_answer": ["first-answer", "command"],
    "scale": ["many-classes", "million", "growth", "graph-scale"],
    "loops": ["own-loop", "on-disk", "grids"],
    "cold_start": ["cold-start", "pasted"],
}
TOPIC_OF = {name: topic for topic, names in TOPICS.items() for name in names}


def load(name):
    """Import only this topic: others would add to the memory that it measures."""
    return pkgutil.resolve_name(f"benchmarks.{TOPIC_OF[name]}:{name.replace('-', '_')}")


def print_names():
    print(__doc__.splitlines()[0], "NAME --help lists its options.\n")
    for name in TOPIC_OF:
        print(f"  {name:19}{load(name).__doc__.splitlines()[0]}")


def existing_folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is no folder; see docs/benchmarks.md")
    return Path(text).resolve()


def option_like(default):
    """The keywords of `add_argument`. A tuple of names lists all that are allowed."""
    if default is None:
        return {"type": Path}
    if default is False:
        return {"action": "store_true"}
    if not isinstance(default, tuple):
        return {"type": type(default), "help": f"default: {default}"}
    if isinstance(default[0], str):
        return {"nargs": "+", "choices": default, "help": "default: all"}
    return {"nargs": "+", "type": type(default[0]), "help": f"default: {default}"}


def parse(name, arguments):
    """The benchmark's function, and the keywords to call it with."""
    benchmark = load(name)
    parameters = inspect.signature(benchmark).parameters
    reads_data = "folder" in parameters
    parser = argparse.ArgumentParser(
        f"python -m benchmarks {name}",
        description=inspect.getdoc(benchmark),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument(
        "folder",
        metavar="DATA",
        type=existing_folder if reads_data else None,
        nargs=None if reads_data else "?",
        help="the folder of the data sets" if reads_data else "not needed",
    )
    for option in parameters.values():
        if option.kind is option.KEYWORD_ONLY:
            flag = "--" + option.name.replace("_", "-")
            parser.add_argument(flag, **option_like(option.default))
    given = vars(parser.parse_args(arguments))
    if given.get("draws", 1) < 1:
        parser.error("--draws must be 1 or more")
    return benchmark, {key: given[key] for key in given if key in parameters}


def main(name="--help", *arguments):
    if name in ("-h", "--help"):
        print_names()
        return
    if name not in TOPIC_OF:
        sys.exit(f"There is no benchmark {name!r}. `python -m benchmarks` lists them.")
    # With JAX's cache on disk, a first call would not show the time to compile.
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    warnings.simplefilter("ignore", UserWarning)
    benchmark, keywords = parse(name, arguments)
    benchmark(**keywords)

    from benchmarks import timing

    timing.print_environment()  # Last: it takes the device, which a child may need.


if __name__ == "__main__":
    main(*sys.argv[1:])
