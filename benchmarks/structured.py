"""Tagging and parsing, within the English Web Treebank (EWT) and from it to tweets."""

import dataclasses

import jax
import numpy as np

from benchmarks import datasets, peers, report
from benchmarks.peers import crfsuite
from ssljax import shift, structured
from ssljax.structured import Features, Parser, Tagger
from ssljax.structured.spans import span_f1

GENRES = "answers", "email", "newsgroup", "reviews", "weblog"
SOURCE_SIZE, TEXT_SIZE, MOST_WORDS = 3000, 800, 63


def taggers_with(encoder):
    """The wrappers also get unlabeled tweets."""
    plain = Tagger(encoder=encoder)
    careless = plain.replace(update="MIRA", max_steps=5, recase=0.5)
    return {
        "Tagger": plain,
        "careless": careless,
        "SelfTraining-careless": structured.SelfTraining(careless, max_steps=1),
        "LabelShift-careless": structured.LabelShift(careless),
        "LabelShift": structured.LabelShift(plain),
    }


TAGGERS = tuple(taggers_with(None))


def tagging(
    folder,
    *,
    draws=3,
    learners=("CRFsuite", *TAGGERS, "Parser"),
    development=False,
    encoder="",
):
    """Tagging and parsing EWT, and tagging Tweebank from EWT and unlabeled tweets.

    --development scores on the development splits, in place of the test splits.
    --encoder names a pretrained model for the taggers.
    """
    ewt, tweebank = (datasets.treebank(folder, name) for name in ("ewt", "tweebank"))
    split = "val" if development else "test"
    train, test, tweets = ewt("train"), ewt(split), tweebank(split)
    both = train + tweebank("train").replace(tags=None, heads=None)
    is_x = np.concatenate(tweets.tags) == "X"

    taggers = taggers_with(encoder or None)

    def models(learner, bank):
        return (learner.fit(bank, key=jax.random.key(n)).model for n in range(draws))

    def scores(tag):
        on_ewt, on_tweets = (
            np.concatenate(tag(bank.tokens)) == np.concatenate(bank.tags)
            for bank in (test, tweets)
        )
        return on_ewt.mean(), on_tweets.mean(), on_tweets[~is_x].mean()

    def print_taggers(name, taggers):
        found = np.transpose([scores(tag) for tag in taggers])
        report.row(name, *map(report.percent, found))

    report.header("Learner", "EWT", "Tweebank", "Tweebank without the tag X")
    for name in learners:
        if name == "Parser":
            found = [model.evaluate(test).accuracy for model in models(Parser(), train)]
            report.row("Parser, with gold tags", report.percent(found), "", "")
        elif name in taggers:
            print_taggers(name, (m.predict for m in models(taggers[name], both)))
        elif peers.installed("pycrfsuite"):
            trained = (crfsuite.train(train.tokens, train.tags) for _ in range(draws))
            print_taggers(name, trained)


def spans(
    folder,
    *,
    draws=3,
    sets=("ai", "music", "science"),
    encoder="google-bert/bert-base-cased",
    development=False,
):
    """Span F1 on CrossNER, from its 100 or 200 training sentences, beside CRFsuite."""
    learners = Tagger(), Tagger(encoder=encoder)
    report.header("Domain", "CRFsuite", "Tagger", "With the encoder")
    for name in sets:
        rows = datasets.records(folder, f"spans/crossner_{name}")
        train, test = (
            structured.Treebank.from_lists(
                [row["tokens"] for row in rows if row["split"] == split],
                tags=[row["tags"] for row in rows if row["split"] == split],
            )
            for split in ("train", "dev" if development else "test")
        )
        cells, keys = [""], [jax.random.key(n) for n in range(draws)]
        if peers.installed("pycrfsuite"):
            tags = (crfsuite.train(train.tokens, train.tags)(test.tokens) for _ in keys)
            pairs = (zip(test.tags, each, strict=True) for each in tags)
            cells = [report.percent([*map(span_f1, pairs)])]
        for learner in learners:
            models = (learner.fit(train, key=key).model for key in keys)
            cells.append(report.percent([m.evaluate(test).span_f1 for m in models]))
        report.row(name, *cells)


def short(bank):
    return bank.take([len(words) <= MOST_WORDS for words in bank.tokens])


def domains(ewt, genre):
    """The source, the target's text and the target's test sentences.

    The source is 3,000 random training sentences of the other genres. The target's
    first 800 training sentences are its text, and the next 800 join its test sentences.
    """
    source = short(ewt("train", genre=genre.__ne__))
    order = np.random.default_rng(0).permutation(len(source))
    target = ewt("train", genre=genre.__eq__)
    test = target.take(slice(TEXT_SIZE, 2 * TEXT_SIZE))
    test += ewt("test", genre=genre.__eq__)
    return source.take(order[:SOURCE_SIZE]), short(target.take(slice(TEXT_SIZE))), test


def methods(base, features, vectors):
    def weighted(transform, **options):
        return structured.ImportanceWeighted(base, transform=transform, **options)

    perplexity = shift.Perplexity(relative=True)
    found = {
        "Source alone": base,
        "Another key": base,
        "Weighted": weighted(None),
        "Weighted, tempered": weighted(shift.Temper()),
        "Thresholded": weighted(shift.Threshold()),
        "Binned": weighted(shift.QuantileBins(4)),
        "Perplexity, weighted": weighted(None, estimator=perplexity),
        "Perplexity, thresholded": weighted(shift.Threshold(), estimator=perplexity),
        "Self-trained": structured.SelfTraining(base, max_steps=1),
        "Tri-trained": structured.TriTraining(base),
        "Clusters": base.replace(features=features.add_clusters(vectors)),
        "`drop=0.1`": base.replace(drop=0.1),
    }
    if isinstance(base, Tagger):
        found["Random subspaces, 5"] = structured.RandomSubspaces(base, members=5)
        found["Label shift"] = structured.LabelShift(base)
    return found


def pooled(evaluations):
    correct, words = (
        np.concatenate([getattr(each, name) for each in evaluations])
        for name in ("num_correct", "num_words")
    )
    return dataclasses.replace(
        evaluations[0],
        accuracy=correct.sum() / words.sum(),
        num_correct=correct,
        num_words=words,
    )


def print_gains(results):
    """`results[method]` has an evaluation on each genre."""
    results = {name: [*each, pooled(each)] for name, each in results.items()}
    alone = results.pop("Source alone")
    report.row("Source alone", *(report.percent(each.accuracy) for each in alone))
    for name, evaluations in results.items():
        gains = (e.gain_over(a) for e, a in zip(evaluations, alone, strict=True))
        cells = (
            f"{100 * gain:+.2f} ± {100 * (high - gain):.2f}" for gain, _, high in gains
        )
        report.row(name, *cells)


def genres(folder, *, sets=GENRES, parts=("tags", "heads")):
    """Each genre of EWT as the target of the others, with 95% paired intervals."""
    ewt = datasets.treebank(folder, "ewt")
    tasks = {
        "tags": (Tagger(), Features.for_tagging()),
        "heads": (Parser(max_steps=3), Features.for_parsing()),
    }
    for hidden in parts:
        results = {}
        for genre in sets:
            source, text, test = domains(ewt, genre)
            vectors = structured.neighbor_vectors((source + text).tokens)
            bank = source + text.replace(**{hidden: None})
            for name, learner in methods(*tasks[hidden], vectors).items():
                key = jax.random.key(int(name == "Another key"))
                found = learner.fit(bank, key=key).model.evaluate(test)
                results.setdefault(name, []).append(found)
        report.header(hidden.capitalize(), *sets, "All")
        print_gains(results)


def source_weights(source, text):
    def weights(output, transform=None):
        estimator = shift.DomainClassifier(output=output)
        learner = structured.ImportanceWeighted(
            Tagger(), estimator=estimator, transform=transform
        )
        fit = learner.fit(source + text.replace(tags=None))
        return np.asarray(fit.weights)[: len(source)]

    odds = weights("odds")
    return {
        "Equal": np.ones(len(source)),
        "Odds": odds,
        "Odds, shuffled": np.random.default_rng(0).permutation(odds),
        "Probability": weights("probability"),
        "Odds, tempered": weights("odds", shift.Temper()),
    }


def genre_weights(folder, *, sets=GENRES):
    """What uneven weights of the source's sentences cost a tagger and a parser."""
    ewt = datasets.treebank(folder, "ewt")
    learners = Tagger(), Parser(max_steps=3), Parser(max_steps=3, weighting="cost")
    report.header("Target", "Weights", "Effective sample size", "Largest", *learners)
    for genre in sets:
        source, text, test = domains(ewt, genre)
        for name, weight in source_weights(source, text).items():
            sizes = f"{shift.effective_sample_size(weight):,.0f}", f"{weight.max():.0f}"
            models = (
                each.fit(source.replace(weight=weight)).model for each in learners
            )
            scores = (report.percent(model.evaluate(test).accuracy) for model in models)
            report.row(genre, name, *sizes, *scores)
