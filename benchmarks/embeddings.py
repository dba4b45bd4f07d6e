"""Time, memory and quality of word vectors."""

import contextlib
import lzma
import re
import tempfile
from pathlib import Path

import jax

import ssljax
from benchmarks import datasets, peers, report, timing
from ssljax.embeddings import PMISVD, SGNS, Corpus, DistanceSGNS, GloVe, WordVectors

TRAINERS = {
    "sgns": SGNS(),
    "pmi-svd": PMISVD(),
    "glove": GloVe(),
    "distance": DistanceSGNS(),
    "distance-no-biases": DistanceSGNS(biases=False),
}


@contextlib.contextmanager
def unpacked(folder, copies=1):
    """A temporary text file of Wikipedia."""
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "corpus.txt")
        with text.open("wb") as target:
            for _ in range(copies):
                with lzma.open(datasets.wikipedia(folder)) as source:
                    target.writelines(source)
        yield text


def train(name, text, seed):
    """The vectors of a text file, by one of `TRAINERS` or by gensim."""
    if name != "gensim":
        fit = TRAINERS[name].fit(Corpus.from_file(text), key=jax.random.key(seed))
        return jax.block_until_ready(fit).model

    from gensim.models import Word2Vec

    ours = TRAINERS["sgns"]
    model = Word2Vec(
        corpus_file=str(text),
        sg=1,
        workers=2,
        vector_size=ours.dim,
        window=ours.window,
        negative=ours.negatives,
        epochs=ours.epochs,
        sample=ours.subsample,
        min_count=5,
        seed=seed,
    )
    return WordVectors(model.wv.index_to_key, model.wv.vectors)


def quality(vectors, folder):
    scores = [
        vectors.evaluate_similarity(folder / "wordsim" / name).spearman
        for name in ("wordsim353.tsv", "simlex999.txt")
    ]
    analogies = vectors.evaluate_analogies(folder / "wordsim" / "questions-words.txt")
    return [f"{score:.3f}" for score in (*scores, analogies.accuracy)]


def print_run(name, text, seed, folder):
    compiled = timing.compilations()
    seconds, vectors = timing.seconds(train, name, text, seed)
    costs = (
        report.gigabytes(timing.peak_bytes()),
        f"{seconds:.0f}",
        f"{sum(compiled):.1f}",
    )
    report.row(name, seed, *quality(vectors, folder), *costs)
    variants = {}
    if name == "glove":
        variants["with contexts added"] = vectors.add_contexts()
    if vectors.metric == "euclidean":
        variants["by cosine"] = vectors.replace(metric="cosine")
    for how, variant in variants.items():
        report.row(how, seed, *quality(variant, folder), "", "", "")


def word_vectors(folder, *, draws=1, learners=("gensim", *TRAINERS)):
    """Each trainer of word vectors on Wikipedia, from the text file.

    Each run has a fresh process, so that its peak of memory is its own.
    """
    scores = "WordSim-353", "SimLex-999", "Analogies"
    report.header("Trainer", "Seed", *scores, "Peak GB", "Seconds", "Compiling")
    with unpacked(folder) as text:
        for name in learners:
            if name != "gensim" or peers.installed("gensim"):
                for seed in range(draws):
                    timing.in_fresh_process(print_run, name, text, seed, folder)


def tokens_and_peak(text, copies):
    """Scaling `min_count` with the text keeps the vocabulary the same."""
    corpus = Corpus.from_file(text, min_count=5 * copies)
    SGNS(epochs=1).fit(corpus)
    return corpus.num_tokens, timing.peak_bytes()


def corpus_growth(folder, *, copies=(1, 4)):
    """How the memory of `SGNS` grows with copies of the text."""
    report.header("Tokens", "Peak GB")
    for count in copies:
        with unpacked(folder, count) as text:
            tokens, peak = timing.in_fresh_process(tokens_and_peak, text, count)
        report.row(f"{tokens:,}", report.gigabytes(peak))


FEATURES = {
    "sgns": SGNS(),
    "pmi-svd": PMISVD(),
    "sgns-wide": SGNS(window=15, epochs=10),
}


def word_features(
    folder, *, draws=10, learners=("tf-idf", *FEATURES), labels_per_class=(1, 2, 5, 15)
):
    """Word vectors of 20 Newsgroups' own text as features for logistic regression."""
    texts, y, test_texts, y_test = datasets.newsgroups_text(folder)
    documents, test_documents = (
        [re.findall(r"[a-z]{2,}", text.lower()) for text in part]
        for part in (texts, test_texts)
    )
    corpus = Corpus.from_sentences(documents)
    report.header("Features", *(f"{20 * n} labels" for n in sorted(labels_per_class)))
    for name in learners:
        if name == "tf-idf":
            x, _, x_test, _ = datasets.newsgroups_tf_idf(folder, sublinear=True)
        else:
            vectors = FEATURES[name].fit(corpus).model
            x, x_test = map(vectors.embed_documents, (documents, test_documents))
        # One default key gives every call the same draws of the labels.
        rows = ssljax.compare(
            {name: ssljax.LogisticRegression()},
            x,
            y,
            labels_per_class=labels_per_class,
            draws=draws,
            test=(x_test, y_test),
        ).rows
        scores = {count: [] for count in sorted(labels_per_class)}
        for row in rows:
            if row["learner"] == name:
                scores[row["labels_per_class"]].append(row["accuracy"])
        report.row(name, *map(report.percent, scores.values()))
