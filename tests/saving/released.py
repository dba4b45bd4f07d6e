"""The code behind the files in format2/released, which version 8779c5f wrote.

    python tests/saving/released.py NAME...

Each model's JSON file holds raw rows, and what that version predicted for them.
"""

import json
import sys
import typing
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ssljax
from ssljax import Data

sys.path.insert(0, str(Path(__file__).parent))
import keep

FOLDER = Path(__file__).parent / "format2/released"
MATRIX_KINDS = [kind for kind in keep.learners() if kind not in ("selection", "forest")]

TOPICS = {
    "sky": "heavy rain and a cold wind, Straße wet, clouds over 東京, storm at 9:30",
    "sport": "the STRIKER scored a goal, ﬁnal whistle, खेल जीत, team won 3-1",
    "food": "fresh bread and café au lait, crème brûlée, อาหารอร่อย, soup's hot",
}
NEW_TEXTS = [
    "Rain and a goal",
    "STRASSE ｃａｆé 東京の雨",
    "खेल อาหาร final",
    "soup's ready: 3-1!",
    "",
    None,
]


def texts():
    labels = [list(TOPICS)[row % 3] for row in range(30)]
    words = [TOPICS[label].split() for label in labels]
    rows = [" ".join((each * 2)[row % 11 :][:5]) for row, each in enumerate(words)]
    return rows, labels[:15] + [None] * 15


def table():
    """Numbers, dates and categories as people type them, and a text."""
    notes, labels = texts()
    rows = [
        {
            "order_id": 500 + n,
            "price": f"${900 * (n % 3) + 37 * n + 0.5:,.2f}" if n % 7 else "n/a",
            "share": f"{n % 3 * 20 + n % 5}%",
            "weight": f"{n % 3 + 1}.{n * 31 % 1000:03},{n % 10} €",
            "balance": f"({n % 3 * 5 + n})" if n % 2 else f"−{n}.5",
            "count": n % 3 + n % 4,
            "sent": f"{n % 28 + 1:02}/{n % 3 + 1:02}/2024",
            "seen": f"2024-03-{n % 9 + 10}T{n % 3 * 7:02}:30:00+02:00",
            "paid": f"Mar {n % 3 * 9 + 1}, 2023 {n % 12 + 1}:15 PM",
            "plan": ["Free", " team", "PRO", None, "3.0"][n % 3 + n % 2 * 2],
            "open": n % 3 == 0,
            "note": notes[n],
        }
        for n in range(30)
    ]
    odd = {
        "price": "£ 1 200",
        "share": 12,
        "weight": "",
        "balance": "１２",
        "count": None,
        "sent": "31/12/1999",
        "seen": "2024-03-11 08:00:00 UTC",
        "paid": None,
        "plan": 3,
        "open": "TRUE",
        "note": NEW_TEXTS[1],
    }
    return rows, labels, [*rows[20:26], rows[0] | odd, rows[1] | {"plan": "new"}]


def respelled_table():
    """Later rows that write numbers and dates another way than the training rows."""
    rows = table()[0][:4]
    return [
        row | {"weight": f"{1000 * n + 900}.25", "sent": f"2024-02-1{n}"}
        for n, row in enumerate(rows)
    ]


def linen():
    import flax.linen as nn

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(use_running_average=not train)(nn.Dense(4)(x))
            return nn.Dense(3)(jnp.tanh(x))

    return Network()


def equinox():
    import equinox as eqx

    return eqx.nn.MLP(7, 3, 4, 1, key=jax.random.key(0))


def nnx():
    from flax import nnx

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.hidden = nnx.Linear(7, 4, rngs=rngs)
            self.norm = nnx.BatchNorm(4, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)
            self.output = nnx.Linear(4, 3, rngs=rngs)

        def __call__(self, x):
            return self.output(self.dropout(jnp.tanh(self.norm(self.hidden(x)))))

    return Network(nnx.Rngs(0))


MODULES = {"linen": linen, "equinox": equinox, "nnx": nnx}


class Layer(typing.NamedTuple):
    weights: jax.Array


def layer_init(key, x):
    return Layer(jnp.zeros((x.shape[1], 3)))


def layer_apply(params, x):
    return x @ params.weights


def sgns():
    """A trainer of word vectors, and its corpus."""
    sentences = [text.split() for text in texts()[0]]
    corpus = ssljax.embeddings.Corpus.from_sentences(sentences, min_count=1)
    return ssljax.embeddings.SGNS(dim=4, epochs=2, subsample=0), corpus


def linear_init(key, x):
    return jnp.zeros((3, 2)), {"mean": jnp.zeros(3)}


def linear_apply(weights, state, x, *, key, training):
    return x @ weights, {"mean": x.mean(0)} if training else state


def fix_match():
    """A learner and its data, in numbers that no machine rounds."""
    y = np.arange(24) % 2
    x = (np.arange(72).reshape(24, 3) * 7 % 11 - 5) / 4 + 2 * y[:, None] - 1
    base = ssljax.Gradient(
        linear_init,
        linear_apply,
        stateful=True,
        optimizer=optax.adam,
        learning_rate=0.1,
        batch_size=4,
    )
    learner = ssljax.FixMatch(
        base,
        ssljax.neural.Noise(0.3),
        threshold=0.7,
        updates=12,
        unlabeled_batch_size=8,
    )
    return learner, Data.from_labels(x, y, labeled=np.arange(24) < 8)


def make(name):
    if name in MATRIX_KINDS:
        return keep.classifier(name)
    if name in ("parser", "word_vectors"):
        return keep.MAKERS[name](name)
    if name == "containers":
        (x, y), (rows, _) = keep.counts(0, 30), keep.counts(1, 6)
        learner = ssljax.Gradient(layer_init, layer_apply, max_steps=20)
        model = learner.fit(Data.from_labels(x, y)).model
        return model, keep.expectations(model, rows.tolist())
    source, _, method = name.partition("_")
    if source in MODULES:
        (x, y), (rows, _) = keep.counts(0, 30), keep.counts(1, 6)
        learner = ssljax.Gradient.from_module(MODULES[source](), max_steps=20)
        model = learner.fit(Data.from_labels(x, y)).model
        return model, keep.expectations(model, rows.tolist())
    learner = {
        "counts": ssljax.NaiveBayes(5.0),
        "scaled": ssljax.LogisticRegression(),
        "reduced": ssljax.LinearDiscriminant(),
        "auto": ssljax.Auto(),
    }[method]
    if source in ("table", "respelled"):
        rows, labels, later = table()
        data = Data.from_table(rows, labels)
        later = respelled_table() if source == "respelled" else later
    else:
        sentences = {"texts": False, "function": keep.letters, "pretrained": True}
        data, later = Data.from_texts(*texts(), sentences=sentences[source]), NEW_TEXTS
    print(data)
    model = learner.fit(data).model
    return model, keep.expectations(model, later)


def write(name):
    path = FOLDER / f"{name}.npz"
    if path.with_suffix(".json").exists():
        sys.exit(f"{name} exists, and a released file never changes.")
    if name == "fix_match":
        learner, data = fix_match()
        learner.fit(data, checkpoint=path.with_suffix(".zip"), until=5)
        expected = {"targets": np.array(learner.fit(data).targets, float).tolist()}
    elif name == "sgns":
        trainer, corpus = sgns()
        fit = trainer.fit(corpus, checkpoint=path.with_suffix(".zip"))
        expected = {"vectors": np.array(fit.model.vectors, float).tolist()}
    else:
        model, expected = make(name)
        ssljax.save(path, model)
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("always", UserWarning)
    for argument in sys.argv[1:] or sys.exit(__doc__):
        write(argument)
