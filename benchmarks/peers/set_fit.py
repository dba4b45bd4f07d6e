"""SetFit with its own defaults: contrastive fine-tuning, then logistic regression."""

import contextlib
import io
import os
import tempfile

import numpy as np


def labeling(name, texts, y, labeled, seed):
    """Its class number for each of the texts."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import datasets
    import setfit

    model = setfit.SetFitModel.from_pretrained(name)
    rows = {"text": np.array(texts)[labeled].tolist(), "label": y[labeled].tolist()}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        options = setfit.TrainingArguments(
            folder, seed=seed, save_strategy="no", report_to="none"
        )
        rows = datasets.Dataset.from_dict(rows)
        setfit.Trainer(model, options, train_dataset=rows).train()
    return model.predict(texts, as_numpy=True)
