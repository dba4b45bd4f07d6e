"""Add the kept file of a new kind of model, with the predictions that it must give.

    python tests/saving/keep.py KIND...

A kept file stands for the files that users have saved, so once its kind is released it
never changes. Until then, delete it and run this again.
"""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse

import ssljax
from ssljax import embeddings, structured


def init(key, x):
    hidden, output = jax.random.split(key)
    return {
        "layers": [(jax.random.normal(hidden, (x.shape[1], 4)), jnp.zeros(4))],
        "output": jax.random.normal(output, (4, 3)),
    }


def apply(params, *rest, **mode):
    if mode:  # Stateful, on arrays.
        state, x = rest
        flat = x["counts"].reshape(-1, 4)[:, :3] - state["mean"]
        state = (
            {"mean": (state["mean"] + flat.mean(0)) / 2} if mode["training"] else state
        )
        return apply(params, flat), state
    (x,) = rest
    ((weights, bias),) = params["layers"]
    return jnp.tanh(x @ weights + bias) @ params["output"]


def counts(seed, num_rows):
    """Word counts in three classes, which overlap so that no prediction is certain."""
    random, y = np.random.default_rng(seed), np.arange(num_rows) % 3
    rates = np.where(np.arange(7) % 3 == y[:, None], 1.6, 0.5)
    x = random.poisson(rates) * random.uniform(0.8, 1.2, rates.shape)
    return x.round(2), np.array(["ant", "bée", "猫"])[y]


def learners():
    bayes = ssljax.NaiveBayes()
    return {
        "naive_bayes": ssljax.NaiveBayes(document_length=5.0),
        "bernoulli_naive_bayes": ssljax.BernoulliNaiveBayes(),
        "gaussian_naive_bayes": ssljax.GaussianNaiveBayes(),
        "linear": ssljax.LinearSVM(),
        "trace": bayes,
        "decision_list": ssljax.Yarowsky(),
        "knn": ssljax.KNN(k=3, weighting="distance"),
        "gradient": ssljax.Gradient(init, apply, max_steps=20),
        "mixture": ssljax.EM(bayes, components=(1, 2, 2)),
        "feature_vote": ssljax.ModifiedYarowsky(textbook=True),
        "word_weighting": ssljax.NaiveBayes(tf_idf=True),
        "pooled_vote": ssljax.ModifiedYarowsky(),
        "graph": ssljax.LabelSpreading(neighbors=4, metric="cosine"),
        "voting": ssljax.TriTraining(bayes),
        "multi_view": ssljax.CoEM(bayes),
        "prior_shift": ssljax.LabelShift(bayes),
        "scl": ssljax.SCL(bayes),
        "adapted_scl": ssljax.AdaptedSCL(),
        "subspace": ssljax.SubspaceSelection(bayes, candidates=5),
        "subspace_ensemble": ssljax.RandomSubspaces(bayes, members=3, drop=0.3),
        "auto": ssljax.Auto(),
        "auto_sparse": ssljax.Auto(),
        "forest": ssljax.Forest(5),
        "column_names": ssljax.GaussianNaiveBayes(),
        "selection": ssljax.Auto(use_unlabeled=False),
    }


def classifier(kind):
    (x, y), (rows, _) = counts(0, 30), counts(1, 6)
    if kind == "auto_sparse":
        x, rows = (np.pad(part.round(), ((0, 0), (0, 17))) for part in (x, rows))
    if kind == "selection":
        x, rows = (np.pad(part.round(), ((0, 0), (4089, 0))) for part in (x, rows[:1]))
    x = scipy.sparse.csr_array(x) if kind in ("knn", "selection") else x
    x = pd.DataFrame(x, columns=list("abcdefg")) if kind == "column_names" else x
    data = ssljax.Data.from_labels(x, y, labeled=np.arange(30) < 15)
    model = learners()[kind].fit(data).model
    return model, expectations(model, rows.tolist())


def expectations(model, rows):
    return {
        "x": rows,
        "labels": [np.array(each).tolist() for each in model.predict(rows)],
        "probabilities": np.array(model.predict_proba(rows), float).round(6).tolist(),
    }


def supervised_otherwise(kind):
    """Several labels a row, or an audited model of a table with a class of the rest."""
    (x, y), (rows, _) = counts(0, 60), counts(1, 6)
    if kind == "one_vs_rest":
        lists = [
            [label, "many"][: 1 + int(row.sum() > 6)]
            for label, row in zip(y, x, strict=True)
        ]
        data = ssljax.Data.from_labels(x, lists, multilabel=True)
        model = ssljax.OneVsRest(ssljax.NaiveBayes()).fit(data).model
        return model, expectations(model, rows.tolist())

    def table(x):
        return {
            "note": [
                " ".join("w" * (1 + j) for j in np.flatnonzero(row > 1)) for row in x
            ]
        }

    given = np.where((np.arange(60) < 36) & (y == "ant"), y, None)
    data = ssljax.Data.from_table(table(x), given, kinds={"note": "text"}, other="rest")
    x, y = counts(2, 200)
    checked = table(x), np.where(y == "ant", y, "rest")
    model = ssljax.audit(ssljax.Auto().fit(data).model, *checked, precision=0.6).model
    return model, expectations(model, table(rows))


def word_vectors(kind):
    words = ["sun", "sea", "ice cream", "é\0"]
    table = np.random.default_rng(0).normal(size=(4, 8))
    model = embeddings.WordVectors(
        words,
        table[:, :3],
        counts=[9, 5, 2, 1],
        context_vectors=table[:, 3:6],
        word_biases=table[:, 6],
        context_biases=table[:, 7],
        metric="euclidean",
        score="distance",
    )
    return model, {word: dict(model.most_similar(word)) for word in words}


def letters(texts):
    return [[text.count(letter) for letter in "aeiost"] for text in texts]


def from_table(kind):
    """Every kind of column, in each form that a learner takes."""
    x, y = counts(0, 30)
    table = {
        "id": list(range(30)),
        "size": [
            f"{value:.2f}".replace(".", ",") if value else "" for value in x[:, 0]
        ],
        "color": [["red", "Blue", None][int(value) % 3] for value in x[:, 1]],
        "day": [
            f"2024-0{1 + int(value)}-1{row % 9}" for row, value in enumerate(x[:, 2])
        ],
        "note": [
            f"Straße {y[row * (row % 4 > 0)]} is at {int(value)} 東京"
            for row, value in enumerate(x[:, 3])
        ],
    }
    learner = {
        "scaled": ssljax.LogisticRegression(50),
        "ranges": ssljax.NaiveBayes(50),
        "auto_table": ssljax.Auto(),
    }[kind]
    model = learner.fit(ssljax.Data.from_table(table, y, sentences=letters)).model
    return model, expectations(
        model, {name: column[:6] for name, column in table.items()}
    )


def typed_columns(kind):
    """Columns whose formats settle something, and later cells that rely on that."""
    rows = range(30)
    table = {
        "rate": [f"{row * 7 % 40}%" for row in rows],
        "price": [f"${125 * row:,}" if row % 9 else "ask" for row in rows],
        "weight": [f"{row},5 kg" for row in rows],
        "sent": [f"{row % 12 + 1}/{row % 28 + 1}/24 3:05 PM EST" for row in rows],
        "born": [f"{row % 28 + 1}.3.{50 + row}" for row in rows],
        "code": [20240101 + row for row in rows],
        "ticked": [["1", "2", "1,2", "1,2,3"][row % 4] for row in rows],
        "open": [row % 3 == 0 for row in rows],
    }
    later = {
        "rate": [0.12, "12,5 %"],
        "price": ["4,500", "ASK"],
        "weight": ["1.200", "2,125kg"],
        "sent": ["03/11/2024 10:00", "Tue, 12 Mar 2024 15:05:09 +0100"],
        "born": ["1.2.55", "12-Mar-01"],
        "code": [20240229, "2024-01-05"],
        "ticked": ["3, 1", 2.0],
        "open": ["yes", 0],
    }
    labels = counts(0, 30)[1]
    data = ssljax.Data.from_table(table, labels, kinds={"code": "%Y%m%d"})
    model = ssljax.LogisticRegression(5).fit(data).model
    return model, expectations(model, later)


def from_treebank(kind):
    """Every built-in attribute and term, a lexicon, and words that are not ASCII."""
    tokens = [["The", "café", "opens", "at", "9:30"], ["猫", "SLEEP", "!"], ["Go"]]
    tags = [["D", "N", "V", "P", "N"], ["N", "V", "."], ["V"]]
    heads = [[2, 3, 0, 5, 3], [2, 0, 2], [0]]
    bank = structured.Treebank.from_lists(tokens, tags=tags, heads=heads)
    rows = [[["the", "猫", "at", "Café", "sleeps", "!"], ["10:15", "opens"]]]
    animate = {"猫": True, "café": False}
    if kind == "tagger":
        affixes = [f"{end}fix{n}[0]" for end in ("pre", "suf") for n in range(1, 7)]
        features = structured.Features.for_tagging()
        learner = structured.Tagger(
            features.add(*affixes, "animate[-1]", animate=animate)
        )
    else:
        features = structured.Features.for_parsing()
        learner = structured.Parser(features.add("animate[d]", animate=animate))
        rows.append([["D", "N", "P", "N", "V", "."], ["N", "V"]])
    model = learner.fit(bank).model
    confidence = model.confidence(*rows).round(6).tolist()
    return model, {"x": rows, "labels": model.predict(*rows), "confidence": confidence}


def network(kind):
    """A network with state, on a dict of integer images."""
    x, y = counts(0, 30)
    images = x[:, :4].reshape(-1, 2, 2).astype("uint8")
    start = init(jax.random.key(0), x[:, :3]), {"mean": jnp.zeros(3)}
    learner = ssljax.Gradient(None, apply, stateful=True, start=start, max_steps=20)
    model = learner.fit(ssljax.Data.from_arrays({"counts": images}, y)).model
    return model, expectations(model, {"counts": images[:6].tolist()})


def pretrained(kind):
    """The tiny models stand in a cache of the hub, so that no file names a folder."""
    import huggingface_hub.constants

    tiny = runpy.run_path(str(Path(__file__).parents[1] / "pretrained/tiny.py"))
    texts = ["a b c", "x y", "b a", "z z y", "c"]
    images = (np.arange(5 * 8 * 8 * 3).reshape(5, 8, 8, 3) ** 2 % 251).astype("uint8")
    y, linear = ["ant", "bée", "ant", "bée", None], ssljax.LogisticRegression()
    with tempfile.TemporaryDirectory() as cache:
        huggingface_hub.constants.HF_HUB_CACHE = cache
        for name in "joined", "dinov2":
            tiny["write"](
                Path(cache, f"models--tiny--{name}/snapshots/{'0' * 40}"), name
            )
            Path(cache, f"models--tiny--{name}/refs").mkdir()
            Path(cache, f"models--tiny--{name}/refs/main").write_text("0" * 40)
        if kind == "tiny_tagger":
            tokens, tags = [["a", "b", "c"]], [["B-X", "I-X", "O"]]
            bank = structured.Treebank.from_lists(tokens, tags=tags)
            model = structured.Tagger(encoder="tiny/joined").fit(bank).model
            rows = [[["b", "ab", "c", "a"]]]
            confidence = model.confidence(*rows).round(6).tolist()
            labels = model.predict(*rows)
            return model, {"x": rows, "labels": labels, "confidence": confidence}
        if "texts" in kind:
            name, rows = "tiny/joined", texts
            data = ssljax.Data.from_texts(texts, y, sentences=name)
        else:
            name, rows = "tiny/dinov2", images
            data = ssljax.Data.from_images(images, y, encoder=name)
        tuned = ssljax.Gradient.from_pretrained(name, layers=1)
        model = (tuned if "tuned" in kind else linear).fit(data).model
        proba = model.predict_proba(rows[3:]).round(6).tolist()
        labels = model.predict(rows[3:]).tolist()
    x = np.asarray(rows[3:]).tolist()
    return model, {"x": x, "labels": labels, "probabilities": proba}


MAKERS = {
    **dict.fromkeys(["tiny_texts", "tiny_images", "tiny_tagger"], pretrained),
    **dict.fromkeys(["tiny_tuned_texts", "tiny_tuned_images"], pretrained),
    **dict.fromkeys(["one_vs_rest", "remainder"], supervised_otherwise),
    "array_rows": network,
    "tagger": from_treebank,
    "parser": from_treebank,
    "word_vectors": word_vectors,
    "scaled": from_table,
    "typed_columns": typed_columns,
    "ranges": from_table,
    "auto_table": from_table,
}


def keep(kind):
    from ssljax._base import archive  # released.py runs on a version without it.

    path = Path(__file__).parent / f"format{archive.VERSION}/{kind}.npz"
    if path.exists():
        sys.exit(f"{path} exists, and a released file never changes.")
    model, expected = MAKERS.get(kind, classifier)(kind)
    path.parent.mkdir(exist_ok=True)
    ssljax.save(path, model)
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        keep(name)
