"""Tables in Markdown, printed a row at a time, and what is saved beside them."""

import pickle

import numpy as np


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def spread(values, decimals=1, *, signed=False):
    """The mean and, of several values, their standard deviation."""
    mean = f"{np.mean(values):{'+' if signed else ''}.{decimals}f}"
    if np.size(values) == 1:
        return mean
    return f"{mean} ± {np.std(values, ddof=1):.{decimals}f}"


def percent(shares, *, signed=False):
    return spread(100 * np.asarray(shares, float), signed=signed)


def digits(number):
    """Two significant digits, or all those before the point."""
    if number is None:
        return ""
    return f"{number:.{max(0, 1 - int(np.floor(np.log10(number))))}f}"


def gigabytes(count):
    return f"{count / 1e9:.2f}"


def save_panels(name, plots, width=11, **sharing):
    """Draw each `plot(axes)` side by side, into a file of the current folder."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, 3.4), layout="constrained")
    for plot, axes in zip(
        plots, figure.subplots(1, len(plots), **sharing), strict=True
    ):
        plot(axes)
    figure.savefig(name, dpi=80)
    print(f"\nWrote {name}")


def kept(keep, name, compute, *arguments):
    """`compute(*arguments)`, or what an earlier run left of it in the folder `keep`."""
    if keep is None:
        return compute(*arguments)
    path = keep / f"{name}.pickle"
    if not path.exists():
        keep.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(compute(*arguments)))
    return pickle.loads(path.read_bytes())
