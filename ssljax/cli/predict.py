"""`ssljax predict`: a saved model's labels, one batch of rows at a time."""

from typing import Any

import numpy as np

from ssljax._base import progress
from ssljax.cli import files, report
from ssljax.features.encoder import RawEncoder
from ssljax.saving.files import load


def run(options: Any) -> list[str]:
    """Write OUT, and return the report."""
    model = load(options.model, sentences=options.sentences)
    encoder = getattr(model, "input_encoder", None)
    if not isinstance(encoder, RawEncoder):
        raise ValueError(
            f"{options.model} was fitted on a matrix, so it cannot read a file's "
            "columns. Make one with ssljax label --model, Data.from_table or "
            "Data.from_texts."
        )
    names = encoder.sources
    source = files.open_source(options, names)
    is_plain = not encoder.is_table and len(source.names) == 1
    positions = [0] if is_plain else list(map(source.position, names))
    with (
        files.writing(options, source, model.classes) as output,
        progress.bar(None, "predict", "row") as bar,
    ):
        for batch in source.batches():
            columns = files.filled_columns(batch.rows, positions)
            proba = np.zeros((0, len(model.classes)))
            if columns[0]:
                proba = model.predict_proba(dict(zip(names, columns, strict=True)))
            output.write(batch, np.asarray(proba))
            bar.update(len(batch.rows))
    return [*report.title(source), *report.outcome(output, options, [])]
