"""Frozen pretrained encoders: their vectors, and what `Auto` makes of them."""

import functools
import tempfile
import time

import numpy as np
from sklearn.linear_model import LogisticRegression

import ssljax
from benchmarks import auto, datasets, labels, peers, report, timing
from benchmarks.datasets import MINI
from benchmarks.peers import set_fit
from ssljax.features import Sentences
from ssljax.pretrained.pooling import MODES

MODELS = (
    *(MINI, "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
FOREIGN = "thucnews_zh", "gnad_de"
ROWS = 1000
OTHER_ROWS = {"banking77": 3000, "gnad_de": 400}  # Many classes, and long texts.


def texts_of(folder, name, count=ROWS):
    rows = datasets.frame(folder, name, count)
    return rows["text"].tolist(), rows["label"].tolist()


def sentences(folder, *, models=MODELS, count=250):
    """`Sentences` beside sentence-transformers: the least cosine, and the speed."""
    if not peers.installed("sentence_transformers"):
        return
    from sentence_transformers import SentenceTransformer
    from sentence_transformers import models as modules

    short = texts_of(folder, "stackoverflow", count)[0]
    odd = [
        text[:200]
        for name in ("sms_spam", "youtube_spam", *FOREIGN)
        for text in texts_of(folder, name, 12)[0]
    ]
    odd = ["", " ", *odd, *texts_of(folder, "ag_news", 12)[0]]

    def least_cosine(name):
        peer = SentenceTransformer(name, device="cpu")
        ours = Sentences(name, max_tokens=peer.max_seq_length)  # It cuts texts there.
        texts = [*odd, *texts_of(folder, "bbc_news", 2)[0]]
        theirs = peer.encode(texts)
        cosines = (ours(texts) * theirs).sum(1) / np.linalg.norm(theirs, axis=1)
        return ours, peer, f"{cosines.min():.6f}"

    compiled = timing.compilations()
    titles = "Titles a second", "Theirs", "Ratio", "Programs", "Seconds to compile"
    report.header("Model", "Least cosine", *titles)
    for name in models:
        compiled.clear()
        ours, peer, cosine = least_cosine(name)
        runs = (functools.partial(run, short) for run in (ours, peer.encode))
        own, theirs = (count / each.warm for each in timing.race(*runs, repeats=2))
        cells = map(report.digits, (own, theirs, own / theirs))
        report.row(name, cosine, *cells, len(compiled), f"{sum(compiled):.1f}")

    report.header("Pooling of MiniLM, with a prompt and a dense layer", "Least cosine")
    for mode in MODES:
        with tempfile.TemporaryDirectory() as place:
            pooling = modules.Pooling(384, mode, include_prompt=len(mode) % 2 == 0)
            parts = [modules.Transformer(MINI, max_seq_length=64), pooling]
            SentenceTransformer(
                modules=[*parts, modules.Dense(384, 128)],
                prompts={"topic": "the topic of: "},
                default_prompt_name="topic",
            ).save(place, create_model_card=False)
            report.row(mode, least_cosine(place)[2])


def accuracy_of(data, y, labeled):
    """That of `Auto` on the other rows."""
    fit = ssljax.Auto().fit(data.with_labeled(labeled))
    return np.mean(labels.given_by(fit) == y, where=~labeled)


def _default_and_mini(folder, name, draws):
    """Accuracies, `[encoders, budgets, draws]`."""
    texts, names = texts_of(folder, name, OTHER_ROWS.get(name, ROWS))
    y, found = labels.numbered(names), []
    for encoder in datasets.mini_vectors, True:
        data = ssljax.Data.from_texts(texts, names, sentences=encoder)
        masks = (labels.per_class(y, b, seed) for b in (2, 8) for seed in range(draws))
        found.append([accuracy_of(data, y, mask) for mask in masks])
    return np.reshape(found, (2, 2, draws))


def default_encoder(folder, *, draws=3, sets=(*auto.TEXTS, *FOREIGN), keep=None):
    """`Auto` with `sentences=True`, beside `Auto` on MiniLM's last layer alone."""
    titles = "MiniLM, 2 a class", "Gain", "MiniLM, 8 a class", "Gain"
    report.header("Set", *titles)
    gains = []
    for name in sets:
        place = f"default-{name}-{draws}"
        mini, default = report.kept(keep, place, _default_and_mini, folder, name, draws)
        cells = (
            (report.percent(before), report.percent(after - before, signed=True))
            for before, after in zip(mini, default, strict=True)
        )
        report.row(name, *(cell for pair in cells for cell in pair))
        gains += [(default - mini).mean(1)] * (name not in FOREIGN)
    if gains:
        few, more = (report.percent(g, signed=True) for g in np.mean(gains, 0))
        report.row("The English sets", "", few, "", more)


def _timed(label, folder, name, seed):
    """The accuracy and the CPU seconds of a labeling, from texts to labels."""
    texts, names = texts_of(folder, name)
    y = labels.numbered(names)
    labeled, start = labels.per_class(y, 8, seed), time.process_time()
    found = label(texts, names, y, labeled, seed)
    return np.mean(found == y, where=~labeled), time.process_time() - start


def _by_auto(texts, names, y, labeled, seed):
    data = ssljax.Data.from_texts(texts, names, labeled=labeled, sentences=MINI)
    return labels.given_by(ssljax.Auto().fit(data))


def _by_set_fit(texts, names, y, labeled, seed):
    return set_fit.labeling(MINI, texts, y, labeled, seed)


def setfit(
    folder,
    *,
    draws=3,
    sets=("ag_news", "sst2", "trec", "tweet_emotion"),
    learners=("SetFit", "Auto"),
    keep=None,
):
    """`Auto` beside SetFit, both on MiniLM, with 8 labels a class."""
    report.header("Set", "Learner", "Accuracy", "First CPU seconds", "Last")
    for name in sets:
        for learner in learners:
            if learner == "SetFit" and not peers.installed("setfit"):
                continue
            label = _by_auto if learner == "Auto" else _by_set_fit
            runs = (
                report.kept(
                    keep, f"{learner}-{name}-{n}", _timed, label, folder, name, n
                )
                for n in range(draws)
            )
            accuracy, seconds = np.transpose(list(runs))
            times = map(report.digits, seconds[[0, -1]])
            report.row(name, learner, report.percent(accuracy), *times)


def pictures(folder, *, draws=5, count=1000):
    """`Auto` on CIFAR-10, beside logistic regression on the same vectors."""
    arrays = np.load(folder / "images" / "cifar10_sample.npz")
    images, y = arrays["x"][-count:], arrays["y"][-count:]
    seconds, data = timing.seconds(ssljax.Data.from_images, images, y)
    x = np.asarray(data.x)
    report.header("Labels a class", "Logistic regression", "Auto", "Gain")
    for budget in 1, 4:
        masks = [labels.per_class(y, budget, seed) for seed in range(draws)]
        ours = np.array([accuracy_of(data, y, mask) for mask in masks])
        peer = LogisticRegression(C=100, max_iter=500)
        theirs = [
            peer.fit(x[mask], y[mask]).score(x[~mask], y[~mask]) for mask in masks
        ]
        cells = map(report.percent, (theirs, ours))
        report.row(budget, *cells, report.percent(ours - theirs, signed=True))
    print(f"\nEncoding took {seconds:.0f} s, {count / seconds:.0f} images a second.")
