import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssljax import Status, objectives
from ssljax.embeddings import (
    PMISVD,
    SGNS,
    Cooccurrences,
    Corpus,
    DistanceSGNS,
    GloVe,
    skipgram,
    training,
)
from ssljax.embeddings.descent import Tables, descend

# Every corpus here has eight words, and every vector eight entries, to share programs.
random = np.random.default_rng(0)
TOPICS = Corpus.from_sentences(
    random.choice(
        list("abcd" * 9 + "wxyz" if i % 2 else "abcd" + "wxyz" * 9),
        random.integers(1, 15),
    ).tolist()
    for i in range(300)
)
COUNTS = np.round(100 * np.exp(random.normal(size=(8, 8)) * 0.7))
ITERATIVE = [
    kind(dim=8, subsample=0.05, epochs=3) for kind in (SGNS, DistanceSGNS, GloVe)
]


def name(trainer):
    return type(trainer).__name__


def plan_for(source, score="dot"):
    return skipgram.plan(
        source, dim=8, window=5, negatives=5, subsample=0, noise_power=0.75, score=score
    )


@pytest.fixture(params=["narrow", "wide"])
def width(request, monkeypatch):
    """Take the steps meant for small corpora, then those meant for large ones."""
    if request.param == "wide":
        monkeypatch.setattr(training, "_WIDE_FROM", 0)


@pytest.mark.parametrize("score", ["dot", "distance", "biased dot"])
def test_update_is_the_gradient_of_the_stated_loss(score, monkeypatch):
    monkeypatch.setattr(training, "_WIDE_FROM", 0)
    plan = plan_for(TOPICS, score)
    chunk, _ = next(plan.chunks(np.random.default_rng(0)))
    # List the pairs of the first step one by one, each with its block's noise words.
    pairs, noise, weights = [], [], []
    for lane, block, i in np.ndindex(chunk.words.shape[1:]):
        ids, lines = chunk.contexts[0, lane, block], chunk.details.lines[0, lane, block]
        for j in range(i, i + 11):
            if j != i + 5 and lines[j] == lines[i + 5] != 0:
                pairs.append((ids[i + 5], ids[j]))
                noise.append(ids[42:])
                weights.append((6 - abs(j - i - 5)) / 5)
    (i, j), noise, weights = np.transpose(pairs), np.array(noise), np.array(weights)

    def score_of(w, c):
        if score == "dot":
            return jnp.sum(w * c, axis=-1)
        if score == "biased dot":  # The same loss, in the coordinates that are trained.
            w, c = (
                jnp.append(
                    x[..., :8] / 2**0.5,
                    x[..., 8:] + jnp.sum(x[..., :8] ** 2, -1, keepdims=True) / 2,
                    -1,
                )
                for x in (w, c)
            )
        biases = w[..., 8:].sum(-1) + c[..., 8:].sum(-1)
        return biases - jnp.square(w[..., :8] - c[..., :8]).sum(-1)

    def loss(tables):
        w, c = tables
        true, drawn = score_of(w[i], c[j]), score_of(w[i, None], c[noise])
        # The mean over choices of 5 of the 22 shared draws.
        each = objectives.sgns_loss_from_scores(true, drawn)
        alone = objectives.sgns_loss_from_scores(true, drawn[:, :0])
        return weights @ (alone + (each - alone) * 5 / 22)

    shape = 2, 8, 8 + (score == "biased dot")
    start = Tables(*np.random.default_rng(1).normal(0, 0.2, shape).astype("f4"))
    rate, decays = 2e-5, np.ones(training.STEPS_PER_CHUNK, "f4")
    moved, _ = descend(
        plan.objective, Tables(*map(jnp.array, start)), chunk, rate, decays, 1
    )
    change = np.subtract(start, np.array(moved)) / rate
    np.testing.assert_allclose(
        change, jax.jit(jax.grad(loss))(start), rtol=1e-3, atol=0.02
    )


@pytest.mark.parametrize("from_text", [True, False])
def test_an_epoch_holds_each_pair_as_often_as_it_was_counted(
    from_text, width, monkeypatch
):
    monkeypatch.setattr(skipgram, "_SHUFFLED_TOGETHER", 1024)
    source = TOPICS if from_text else Cooccurrences(np.diag(np.arange(8) * 256.0) + 16)
    plan, seen, noise = plan_for(source), np.zeros((8, 8)), np.zeros(8)
    band, margin = np.asarray(plan.objective.band), plan.objective.margin
    for (words, contexts, (lines, totals)), steps in plan.chunks(
        np.random.default_rng(0)
    ):
        own = lines[:steps, ..., margin : margin + 32, None]
        weights = band * (own == lines[:steps, ..., None, :]) * (own > 0)
        np.add.at(
            seen, (words[:steps, ..., None], contexts[:steps, ..., None, :]), weights
        )
        np.testing.assert_allclose(weights.sum(-1), totals[:steps], atol=1e-5)
        noise += np.bincount(contexts[lines.any(-1)][:, -22:].ravel(), minlength=8)
    counted = source.cooccurrences() if from_text else source
    np.testing.assert_allclose(seen, counted.counts.toarray(), rtol=1e-5)
    expected = (source.counts if from_text else source.context_totals) ** 0.75
    np.testing.assert_allclose(
        noise / noise.sum(), expected / expected.sum(), atol=0.005
    )


@pytest.mark.parametrize(
    ("kind", "negatives", "power"),
    [(SGNS, 1, 1.0), (SGNS, 15, 0.75), (DistanceSGNS, 2, 1.0)],
)
def test_training_on_pairs_reaches_shifted_pmi(kind, negatives, power):
    counted = Cooccurrences(COUNTS)
    fit = kind(dim=8, negatives=negatives, noise_power=power, epochs=10).fit(counted)
    optimum = counted.pmi(negatives=negatives, noise_power=power).toarray()
    errors = np.asarray(fit.model.pair_scores()) - optimum
    assert np.sqrt(np.mean(errors**2)) < 0.06 < optimum.std() / 10
    for metric in ("cosine", "euclidean"):
        scores = fit.model.replace(metric=metric).pair_scores()
        np.testing.assert_array_equal(scores, fit.model.pair_scores())
    least = jax.jit(objectives.expected_sgns_loss_from_scores)(
        optimum, COUNTS, negatives=negatives, noise_power=power
    )
    assert np.asarray(fit.history["objective"])[-1] == pytest.approx(
        float(least), rel=0.01
    )


def test_glove_update_is_the_gradient_of_the_stated_loss():
    plan = GloVe(dim=8)._plan(Cooccurrences(np.triu(COUNTS)), None)
    chunk, steps = next(plan.chunks(np.random.default_rng(0)))
    start = Tables(*np.random.default_rng(1).normal(0, 0.2, (2, 8, 9)).astype("f4"))

    def loss(tables):
        w, c = tables.words[:, None], tables.contexts[None]
        biases = {"word_bias": w[..., 8], "context_bias": c[..., 8]}
        return objectives.glove_loss(
            w[..., :8], c[..., :8], np.triu(COUNTS), **biases
        ).sum()

    rate, decays = 1e-4, np.ones(training.STEPS_PER_CHUNK, "f4")
    moved, (total, cells) = descend(
        plan.objective, Tables(*map(jnp.array, start)), chunk, rate, decays, steps
    )
    value, gradient = jax.jit(jax.value_and_grad(loss))(start)
    np.testing.assert_allclose([total, cells], [value, 36], rtol=1e-2)
    np.testing.assert_allclose(
        np.subtract(start, np.array(moved)) / rate,
        np.array(plan.objective.paces)[..., None] * np.array(gradient),
        atol=0.02,
    )


def test_glove_fits_log_counts_and_so_pmi():
    counted = Cooccurrences(COUNTS)
    fit = GloVe(dim=8, epochs=500).fit(counted)
    np.testing.assert_allclose(fit.model.pair_scores(), np.log(COUNTS), atol=0.05)
    dots = np.asarray(fit.model.vectors) @ np.asarray(fit.model.context_vectors).T
    gap = dots - counted.pmi().toarray()
    assert abs(gap - gap.mean(0) - gap.mean(1)[:, None] + gap.mean()).max() < 0.05


def test_pmi_svd_at_full_rank_is_the_matrix():
    counts = COUNTS.copy()
    counts[3] = 0
    counted = Cooccurrences(counts)
    model = PMISVD(dim=10).fit(counted).model
    ppmi = counted.shifted_ppmi(noise_power=0.75).toarray()
    np.testing.assert_allclose(model.pair_scores(), ppmi, atol=1e-5)
    squares = np.square(np.asarray(model.vectors))
    np.testing.assert_allclose(squares.sum(0)[:8], np.linalg.svd(ppmi)[1], atol=1e-5)
    assert not squares[3].any()
    with pytest.raises(ValueError, match="nothing to factor"):
        PMISVD(negatives=1000).fit(counted)


@pytest.mark.parametrize("power", [0, 1])
def test_pmi_svd_gives_equal_rows_equal_vectors(power):
    groups = np.kron(np.eye(2), np.ones((4, 4)))
    model = PMISVD(dim=10, singular_power=power).fit(Cooccurrences(groups)).model
    for table in map(np.asarray, (model.vectors, model.context_vectors)):
        np.testing.assert_allclose(table, table[[0] * 4 + [4] * 4], atol=1e-5)
    np.testing.assert_allclose(model.pair_scores(), groups * np.log(2), atol=1e-5)


@pytest.mark.parametrize("trainer", ITERATIVE, ids=name)
def test_probabilities_are_not_taken_for_counts(trainer):
    with pytest.raises(ValueError, match="Multiply probabilities"):
        trainer.fit(Cooccurrences(COUNTS / COUNTS.sum()))


@pytest.mark.parametrize(
    "trainer", [*ITERATIVE[:2], GloVe(dim=8, epochs=30), PMISVD(dim=2)], ids=name
)
def test_words_of_one_topic_become_neighbors(trainer):
    fit = trainer.fit(TOPICS)
    model = fit.model
    for losses in map(np.asarray, fit.history.values()):
        assert losses[-1] < 0.9 * losses[0]
    for topic in ("abcd", "wxyz"):
        for word in topic:
            assert {word, *dict(model.most_similar(word, k=3))} == set(topic)


@pytest.mark.parametrize("trainer", ITERATIVE, ids=name)
def test_the_key_decides_the_vectors(trainer, width):
    first, again, other = (
        trainer.fit(TOPICS, key=jax.random.key(s)) for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.model.vectors, again.model.vectors)
    assert not np.array_equal(first.model.vectors, other.model.vectors)
    history = np.asarray(first.history["objective"])
    assert (first.status, first.num_steps, len(history)) == (Status.MAX_STEPS, 3, 4)


@pytest.mark.parametrize("kind", [SGNS, DistanceSGNS])
@pytest.mark.parametrize(("rate", "slack"), [(0.035, 0.1), (1.0, 1.0)])
@pytest.mark.parametrize("shape", ["one word dominates", "long runs of one word"])
def test_stays_stable_when_one_row_fills_a_step(kind, rate, slack, shape, width):
    if shape == "one word dominates":
        lines = np.random.default_rng(0).choice(8, (300, 50), p=[0.93] + [0.01] * 7)
    else:
        lines = np.repeat(np.arange(8), 2000).reshape(8, -1)
    corpus = Corpus.from_sentences(lines.astype(str).tolist())
    fit = kind(dim=8, subsample=0, learning_rate=rate).fit(corpus)
    scores, counts = np.asarray(fit.model.pair_scores()), corpus.cooccurrences().counts
    best = corpus.cooccurrences().pmi(negatives=5, noise_power=0.75).toarray()
    best[counts.toarray() == 0] = -np.inf
    reached, least = (
        jax.jit(objectives.expected_sgns_loss_from_scores)(
            s, counts.toarray(), noise_power=0.75
        )
        for s in (scores, best)
    )
    assert scores.max() < best.max() + 10 * slack
    assert reached < least + slack


@pytest.mark.parametrize("trainer", ITERATIVE, ids=name)
def test_an_interrupted_run_continues_to_the_same_vectors(
    trainer, tmp_path, monkeypatch
):
    unbroken, path = trainer.fit(TOPICS), tmp_path / "run"
    run_epoch, calls = training._run_epoch, itertools.count(1)

    def interrupt_the_third(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    monkeypatch.setattr(training, "_run_epoch", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(TOPICS, checkpoint=path)
    resumed = trainer.fit(TOPICS, checkpoint=path)
    assert next(calls) == 5
    jax.tree.map(np.testing.assert_array_equal, resumed, unbroken)


@pytest.mark.parametrize("trainer", ITERATIVE, ids=name)
def test_heavy_steps_go_in_brief_calls_to_the_same_vectors(trainer, monkeypatch):
    whole, lengths = trainer.fit(TOPICS), []

    def record(*arguments):
        lengths.append(arguments[-2] - arguments[-1])
        return descend(*arguments)

    monkeypatch.setattr(training, "descend", record)
    monkeypatch.setattr(training, "_WORK_PER_CALL", 1)
    divided = trainer.fit(TOPICS)
    assert set(lengths[1:]) == {1}  # The first call only measures the loss.
    jax.tree.map(np.testing.assert_array_equal, divided.model, whole.model)
    np.testing.assert_allclose(
        *(f.history["objective"] for f in (divided, whole)), 1e-5
    )


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    trainer, path = ITERATIVE[0], tmp_path / "run"
    trainer.fit(TOPICS, checkpoint=path)
    with pytest.raises(ValueError, match="differs in epochs, key"):
        trainer.replace(epochs=4).fit(TOPICS, key=jax.random.key(1), checkpoint=path)
    with pytest.raises(ValueError, match="differs in corpus"):
        trainer.fit(Cooccurrences(COUNTS), checkpoint=path)
    whole = path.read_bytes()
    # An entry of the zip directory has its flags at byte 8, and its method at 10.
    entry = whole.rindex(b"PK\x01\x02")
    flipped = [whole[:i] + b"A" + whole[i + 1 :] for i in (entry + 8, entry + 10)]
    for content in (whole[:-40], whole[:-3] + b"A\0\0", *flipped, b"my notes"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint"):
            trainer.fit(TOPICS, checkpoint=path)
        assert path.read_bytes() == content


def test_progress_bar_is_shown_on_request(capsys):
    ITERATIVE[0].fit(TOPICS)
    assert not capsys.readouterr().err
    ITERATIVE[0].replace(progress=True).fit(TOPICS)
    assert "3.00/3 epochs" in capsys.readouterr().err


def test_real_settings_and_epochs_recompile_nothing():
    ITERATIVE[0].fit(TOPICS)
    with jax.no_tracing():
        SGNS(dim=8, epochs=1, negatives=2, learning_rate=0.1, subsample=0).fit(TOPICS)


def test_subsampling_everything_away_is_refused():
    for trainer in SGNS, GloVe:
        with pytest.raises(ValueError, match="subsample=0"):
            trainer(dim=8, subsample=1e-12).fit(TOPICS)


@pytest.mark.parametrize("trainer", [ITERATIVE[0], ITERATIVE[2]], ids=name)
def test_float64(trainer, x64):
    assert trainer.fit(TOPICS).model.vectors.dtype == np.float64


def test_misuse_names_the_remedy():
    with pytest.raises(TypeError, match=r"Corpus\.from_file"):
        SGNS().fit("corpus.txt")
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda key: SGNS().fit(TOPICS, key=key))(jax.random.key(0))
    with pytest.raises(TypeError, match="plain numbers"):
        SGNS(learning_rate=np.array([0.1, 0.2])).fit(TOPICS)
    with pytest.raises(ValueError, match="window must be at least 1"):
        SGNS(window=0)
    with pytest.raises(ValueError, match="whole sentence"):
        SGNS().fit(Corpus.from_sentences([["a"], ["b"]], min_count=1))
