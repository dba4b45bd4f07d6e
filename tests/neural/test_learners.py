"""The learners against their updates written out in NumPy, and the shared loop."""

import itertools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax

import ssljax
from ssljax import CORAL, DANN, VAT, Data, FixMatch, Gradient, MeanTeacher, Status
from ssljax.core.fitting import as_working_type
from ssljax.neural import LabelsOnly, Noise, TrainingError, running
from ssljax.neural.batches import Batch, Sampler
from ssljax.neural.checkpoints import Checkpoint
from ssljax.neural.watch import Watch
from ssljax.testing import CHECKS, check_learner

random = np.random.default_rng(0)
Y = np.arange(24) % 2
X = (random.normal(size=(24, 3)) + 2 * Y[:, None] - 1).astype("float32")
DATA = Data.from_labels(
    X, Y, labeled=np.arange(24) < 8, weight=random.uniform(1, 2, 24)
)
START = random.normal(size=(3, 2)).astype("float32")
KEY = jax.random.key(0)


def init(key, x):
    return START, {"mean": jnp.zeros(3)}


def apply(weights, state, x, *, key, training):
    return x @ weights, {"mean": x.mean(0)} if training else state


BASE = Gradient(
    init, apply, stateful=True, optimizer=optax.sgd, learning_rate=0.1, batch_size=4
)
LOOP = {"updates": 12, "unlabeled_batch_size": 8}
FIX_MATCH = FixMatch(BASE, Noise(0.3), threshold=0.7, **LOOP)
LEARNERS = [
    FIX_MATCH,
    MeanTeacher(BASE, Noise(0.3), **LOOP),
    VAT(BASE, **LOOP),
    DANN(BASE, critic_width=4, **LOOP),
    CORAL(BASE, **LOOP),
    FIX_MATCH.baseline(),
]


def name(learner):
    return type(learner).__name__


@pytest.mark.parametrize("learner", LEARNERS, ids=name)
@pytest.mark.slow
def test_whole_contract(learner):
    check_learner(learner, DATA)


@pytest.mark.parametrize("learner", LEARNERS[1:4], ids=name)
def test_the_checks_that_share_one_program(learner):
    checks = "probabilities", "same_key", "lone_row", "extreme_absent_row", "copies"
    check_learner(learner, DATA, checks=checks)


def test_the_loop_meets_the_contract():
    check_learner(FIX_MATCH, DATA, checks=set(CHECKS) - {"jit", "repeated_rows"})


# One update of each learner, on batches of its own choosing.
LABELED, UNLABELED, TARGETS = (
    X[:4],
    1.5 * X[4:12] + 0.5,
    np.eye(2, dtype="float32")[Y[:4]],
)
TEACHER = START[::-1] + START


def double(key, row):
    return 2 * row


@jax.jit
def first_updates(learner, is_source=(True,) * 4):
    """Two updates from the same weights and batch, with what the first remembered."""
    start = learner._begin(DATA, KEY, learner.base._untrained(DATA, KEY))
    start = start._replace(average=start.average.replace(params=TEACHER))
    batch = Batch(LABELED, UNLABELED, jnp.array(is_source), KEY)

    def update(memory, _):
        step = learner._update(
            start._replace(memory=memory), batch, TARGETS, jnp.int32(1)
        )
        return step.state.memory, step[:2]

    return jax.lax.scan(update, start.memory, length=2)[1]


def log_loss(logits, targets):
    return -(log_softmax(logits, 1) * targets).sum(1)


def assert_descends(learner, unlabeled_loss, *, scale=1, ramp=0.2, number=0, **options):
    """The update is a step down the loss, whose slope is taken by differences."""
    carried, metrics = jax.tree.map(
        lambda a: np.asarray(a)[number], first_updates(learner, **options)
    )
    weight = learner.unlabeled_weight / max(ramp * learner.updates, 1)

    def total(w):
        return log_loss(scale * LABELED @ w, TARGETS).mean() + weight * unlabeled_loss(
            w
        )

    start = START.astype(float)
    steps = 1e-5 * np.eye(6).reshape(6, 3, 2)
    slope = [(total(start + step) - total(start - step)) / 2e-5 for step in steps]
    assert metrics["unlabeled_loss"] == pytest.approx(unlabeled_loss(start), 1e-3, 1e-6)
    assert metrics["objective"] == pytest.approx(total(start), 1e-4)
    np.testing.assert_allclose(
        (START - carried.network.params).ravel() / 0.1, slope, atol=1e-4
    )
    return carried, metrics


HALF_DOUBLED = np.array([[2], [2], [1], [1]])


@pytest.mark.parametrize("is_textbook", [True, False])
def test_fix_match(is_textbook):
    proba, threshold = softmax(UNLABELED @ START, 1), np.full(2, 0.9)
    learner = FixMatch(BASE, double, threshold=0.9, textbook=True, **LOOP)
    options = {"ramp": 0}
    shares = np.bincount(proba.argmax(1)) / 8
    if not is_textbook:
        learner = FixMatch(
            BASE, double, adaptive=True, class_proportions=[0.99, 0.01], **LOOP
        )
        options = {"scale": HALF_DOUBLED}
        seen = 0.99 / 2 + 0.01 * proba.mean(0)
        threshold = (0.99 / 2 + 0.01 * proba.max(1).mean()) * seen / seen.max()
        proba = softmax(np.log(proba * [0.99, 0.01] / seen), 1)
    passes = proba.max(1) >= threshold[proba.argmax(1)]
    labels = np.eye(2)[proba.argmax(1)] * passes[:, None]
    carried, metrics = assert_descends(
        learner, lambda w: log_loss(2 * UNLABELED @ w, labels).mean(), **options
    )
    assert 0 < metrics["passing"] == passes.mean()
    assert passes.all() != is_textbook
    assert (carried.watch is None) == is_textbook
    assert metrics["class_shares"].tolist() == shares.tolist()
    np.testing.assert_allclose(
        carried.network.state["mean"], UNLABELED.mean(0), atol=1e-6
    )


@pytest.mark.parametrize("is_textbook", [True, False])
def test_mean_teacher(is_textbook):
    learner = MeanTeacher(BASE, double, textbook=True, **LOOP)
    wanted, scale = softmax(2 * UNLABELED @ TEACHER, 1), 2
    if not is_textbook:
        learner = MeanTeacher(BASE, double, weak=lambda key, row: -row, **LOOP)
        seen = 0.99 / 2 + 0.01 * softmax(-UNLABELED @ TEACHER, 1).mean(0)
        wanted = softmax((-UNLABELED @ TEACHER + 3 * np.log(0.5 / seen)) / 0.5, 1)
        scale = np.array([[2], [2], [-1], [-1]])
    carried, _ = assert_descends(
        learner,
        lambda w: ((softmax(2 * UNLABELED @ w, 1) - wanted) ** 2).sum(1).mean(),
        scale=scale,
    )
    average = 0.1 * TEACHER + 0.9 * carried.network.params
    np.testing.assert_allclose(carried.average.params, average, atol=1e-6)


@pytest.mark.parametrize(
    ("count", "predicted", "wanted"),
    [
        # With 8 labels, chance explains a distance of 1/8. This one is 1/24.
        (0, 0.6, 0.5),
        # This one is 0.4² / 0.9 + 0.4² / 0.1 = 16/9.
        (0, 0.9, 0.5 + 0.4 * (1 - 9 / 128)),
        # Later the shares stay, and the pull on the second class is at its limit.
        (400, 0.9, 0.5),
    ],
)
def test_shares_are_equal_within_chance_and_then_held(count, predicted, wanted):
    proba, wanted = np.array([[p, 1 - p] for p in (predicted, wanted)], "float32")
    logits, seen = pulled(FIX_MATCH, count, proba)
    np.testing.assert_allclose(seen.wanted, wanted, atol=1e-5)
    pull = np.clip(3 * np.log(wanted / proba), -2, 2)
    np.testing.assert_allclose(logits[0], np.log(proba) + pull, atol=1e-4)


@jax.jit
def pulled(learner, count, proba):
    seen = learner.initial_state(None, DATA, KEY)
    survey = seen.survey._replace(updates=count)
    seen = seen._replace(survey=survey, proba=proba, wanted=jnp.full(2, 0.5))
    return learner._aligned(jnp.log(proba)[None], seen)


def test_vat():
    learner = VAT(BASE, share_weight=2.0, class_proportions=[0.3, 0.7], **LOOP)
    _, metrics = jax.device_get(first_updates(learner))
    spread = np.cov(X.T, aweights=DATA.weight, bias=True).trace() ** 0.5
    assert metrics["radius"][0] == pytest.approx(0.3 * spread, 0.1)

    # With two classes the move is along one direction, and only its sign is random.
    direction = START @ [1, -1] / np.linalg.norm(START @ [1, -1])
    clean = softmax(UNLABELED.astype(float) @ START, 1)

    def loss(w, signs):
        moved = UNLABELED + metrics["radius"][0] * np.outer(signs, direction)
        change = log_loss(moved @ w, clean) - log_loss(np.log(clean), clean)
        own = softmax(UNLABELED @ w, 1)
        entropy = log_loss(UNLABELED @ w, own).mean()
        shares = own.mean(0) @ np.log(own.mean(0) / [0.3, 0.7])
        return change.mean() + 0.3 * entropy + 2 * shares

    signs = min(
        itertools.product([-1, 1], repeat=8),
        key=lambda signs: abs(loss(START, signs) - metrics["unlabeled_loss"][0]),
    )
    assert_descends(learner, lambda w: loss(w, signs), ramp=1)


def standardized(w):
    features = np.concatenate([LABELED, UNLABELED]) @ w
    return np.split((features - features.mean(0)) / features.var(0).mean() ** 0.5, [4])


def test_coral_leaves_labeled_target_rows_out_of_the_source():
    def loss(w):
        source, target = standardized(w)
        covariances = ((np.cov(source[1:].T) - np.cov(target.T)) ** 2).sum() / 16
        return covariances + 0.5 * ((source[1:].mean(0) - target.mean(0)) ** 2).mean()

    learner = CORAL(BASE, mean_weight=0.5, **LOOP)
    assert_descends(learner, loss, is_source=(False, True, True, True))


def test_dann_ascends_the_loss_that_its_critic_descends():
    learner = DANN(BASE, critic_width=4, critic_learning_rate=0.1, **LOOP)
    carried, metrics = jax.device_get(first_updates(learner))
    hidden, offsets, output, bias = (part[0] for part in carried.memory[0])

    def critics_loss(w):
        source, target = (
            np.maximum(f @ hidden + offsets, 0) @ output + bias for f in standardized(w)
        )
        return (np.logaddexp(0, source).mean() + np.logaddexp(0, -target).mean()) / 2

    assert critics_loss(START) < np.log(2) - 1e-3
    assert metrics["critic_accuracy"][1] > 0
    assert_descends(learner, lambda w: np.log(2) - critics_loss(w), number=1)


def test_rows_are_drawn_in_proportion_to_their_weights():
    weight = np.array([0, 1, 0, 3, 4, 0.0])
    rows = jax.jit(lambda w: Sampler.of(w).draw(KEY, 4000))(1e-30 * weight)
    np.testing.assert_allclose(
        np.bincount(rows, minlength=6) / 4000, weight / 8, rtol=0.1
    )


def test_a_collapse_with_no_good_model_is_refused():
    same = DATA.replace(x=np.where(np.arange(24)[:, None] < 8, X, 7))
    with pytest.raises(TrainingError, match="min_minority_share=0") as error:
        FIX_MATCH.replace(average_decay=0).fit(same)
    fit = error.value.fit
    assert fit.collapsed
    assert fit.status == Status.INVALID_INPUT
    assert fit.model.state["mean"].tolist() == [7, 7, 7]  # No labeled row is in it.
    assert not FIX_MATCH.fit(DATA).collapsed


def shifted(key, row):
    """Toward class 0, so each teacher gives class 1 more rows than the last."""
    return row - jnp.array([2.0, 0, 0])


def test_a_collapse_goes_back_to_the_last_good_model(tmp_path):
    x = np.c_[2 * Y - 1 + X[:, 0] / 8, np.zeros(24), np.ones(24)].astype("float32")
    data, path = DATA.replace(x=x), tmp_path / "run.zip"
    learner = FixMatch(
        BASE,
        shifted,
        augmented_share=0,
        threshold=0,
        unlabeled_weight=8,
        ramp=1,
        average_decay=0.5,
        updates=400,
        unlabeled_batch_size=8,
    )
    assert learner.fit(data, checkpoint=path, until=399).collapsed
    fit = learner.fit(data, checkpoint=path)
    assert (fit.status, fit.collapsed) == (Status.ROLLED_BACK, False)
    assert np.mean(fit.model.predict(x) == Y) > 0.7
    earlier = learner.fit(data, until=int(fit.num_steps))
    chex.assert_trees_all_equal(
        (fit.model.params, fit.history), (earlier.model.params, earlier.history)
    )
    # The run is accepted as it ended, without being repeated.
    accepted = learner.replace(min_minority_share=0).fit(data, checkpoint=path)
    assert (accepted.num_steps, accepted.class_shares[1]) == (400, 1)

    fits = ssljax.sweep(ssljax.grid(learner, {"unlabeled_weight": [8, 0.01]}), data)
    assert fits.status.tolist() == [Status.ROLLED_BACK, Status.MAX_STEPS]
    assert fits.num_steps.tolist() == [fit.num_steps, 400]


@pytest.mark.parametrize(
    ("kept", "now", "is_harm"),
    [
        ([0.25, 0.25, 0.25, 0.25], [0.5, 0.48, 0.01, 0.01], True),
        ([0.25, 0.25, 0.25, 0.25], [0.4, 0.4, 0.1, 0.1], False),
        ([0.45, 0.45, 0.05, 0.05], [0.5, 0.5, 0, 0], False),  # They were always rare.
    ],
)
def test_several_starved_classes_are_harm(kept, now, is_harm):
    watch = Watch(np.full(4, 0.25), np.array(now), 1, 2, None, np.array(kept), 5)
    assert finds_harm(watch) == is_harm


@jax.jit
def finds_harm(watch):
    data = Data.from_labels(X, np.arange(24) % 4, labeled=np.arange(24) < 8)
    return FIX_MATCH._collapse(jax.tree.map(jnp.asarray, data)).can_be_undone(watch)


def test_a_class_that_is_rare_in_the_pool_is_no_collapse():
    learner = FIX_MATCH.replace(average_decay=0)
    rows = np.r_[:8, X[:8].sum(1).argmax(), [X[:8].sum(1).argmin()] * 15]
    data = DATA.replace(x=X[rows], weight=np.where(np.arange(24) == 8, 0.3, 1))
    fit = learner.fit(data)
    assert fit.class_shares.max() == pytest.approx(15 / 15.3, rel=1e-5)
    assert not fit.collapsed


def test_a_threshold_that_no_row_reaches_is_refused_unless_none_is_to_be_used():
    strict = FIX_MATCH.replace(threshold=1)
    with pytest.raises(TrainingError, match="none ever reached the threshold"):
        strict.fit(DATA)
    labeled = DATA.replace(weight=DATA.weight * DATA.labeled)
    for fit in (
        strict.fit(DATA, until=11),
        strict.replace(unlabeled_weight=0).fit(DATA),
        strict.fit(labeled),
    ):
        assert fit.status == Status.MAX_STEPS


def test_a_network_that_never_moves_is_refused():
    still = FIX_MATCH.replace(base=BASE.replace(learning_rate=1e-20))
    with pytest.raises(TrainingError, match="learned nothing: training left"):
        still.fit(DATA)


def test_mean_teacher_needs_something_to_disagree_on():
    with pytest.raises(ValueError, match="gives the student the teacher's own rows"):
        MeanTeacher(BASE, Noise(0.0), **LOOP).fit(DATA)


def test_divergence_fails_the_fit():
    noisy = FIX_MATCH.replace(base=BASE.replace(learning_rate=1e4), augment=Noise(9.0))
    assert noisy.fit(DATA).status == Status.NONFINITE


def test_a_run_goes_on_from_a_pause_and_from_ctrl_c(tmp_path, monkeypatch, capsys):
    whole, path = FIX_MATCH.fit(DATA), tmp_path / "run.zip"
    paused = FIX_MATCH.fit(DATA, checkpoint=path, until=3)
    assert paused.num_steps == 3
    assert np.any(paused.model.params != whole.model.params)

    advance, starts = running._advance, []

    def interrupted_once(learner, data, key, loop, end, window):
        starts.append(int(loop.num_steps))
        if len(starts) == 3:
            raise KeyboardInterrupt
        return advance(learner, data, key, loop, end, window)

    monkeypatch.setattr(running, "_advance", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        FIX_MATCH.fit(DATA, checkpoint=path)
    resumed = FIX_MATCH.replace(progress=True).fit(DATA, checkpoint=path)
    assert starts == [0, 3, 11, 0, 11]  # Each first repeats a few updates.
    chex.assert_trees_all_equal(resumed, whole)
    with pytest.raises(ValueError, match="it is a checkpoint"):
        ssljax.load(path)
    assert "12/12" in capsys.readouterr().err


def test_a_file_of_another_run_or_kind_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.zip"
    FIX_MATCH.fit(DATA, checkpoint=path, until=1)
    saved = path.read_bytes()
    for learner, data, key in [
        (FIX_MATCH.replace(threshold=0.8), DATA, KEY),
        (FIX_MATCH, DATA.replace(x=X + 1), KEY),
        (FIX_MATCH, DATA, jax.random.key(1)),
    ]:
        with pytest.raises(ValueError, match="checkpoint of another run"):
            learner.fit(data, key=key, checkpoint=path)
    for content in b"", b"notes", saved[:-30], saved.replace(b"run", b"fun"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
            FIX_MATCH.fit(DATA, checkpoint=path)
        assert path.read_bytes() == content


def test_a_checkpoint_of_other_code_under_the_same_name_is_refused(
    tmp_path, monkeypatch
):
    path, advance = tmp_path / "run.zip", running._advance
    FIX_MATCH.fit(DATA, checkpoint=path)
    # As if the augmentation were a function that has been edited.
    monkeypatch.setattr(
        running,
        "_advance",
        lambda learner, *rest, **static: advance(
            as_working_type(learner.replace(augment=Noise(3.0))), *rest, **static
        ),
    )
    with pytest.raises(ValueError, match="the optimizer has changed since"):
        FIX_MATCH.fit(DATA, checkpoint=path)


def written(path, run, state):
    file = Checkpoint(path)
    file.claim(run)
    file.write(state, 1, 1)
    return Checkpoint(path)


def test_a_checkpoint_knows_optimizers_and_functions_by_name(tmp_path):
    def run(optimizer, augment):
        return FixMatch(BASE.replace(optimizer=optimizer), augment)

    file = written(tmp_path / "state", run(optax.adam, double), START)
    assert not file.claim(run(optax.adamw, double))
    assert not file.claim(run(optax.adam, lambda key, row: row))
    assert file.claim(run(optax.adam, double))
    assert (file.read(0 * START) == START).all()


def test_a_checkpoint_holds_keys_and_bfloat16(tmp_path):
    state = jax.random.key(3), np.array([[1.5]], jnp.bfloat16)
    file = written(tmp_path / "state", (), state)
    key, half = file.read((KEY, np.zeros((1, 1), jnp.bfloat16)))
    assert (key == jax.random.key(3), half.tolist(), half.dtype) == (
        True,
        [[1.5]],
        "bfloat16",
    )


def test_settings_and_seeds_sweep_in_one_program():
    traces = []

    def keep(fit):
        traces.append(1)
        return fit.model.params

    learners = ssljax.grid(FIX_MATCH, {"augment.std": [0, 1], "threshold": [0.6, 1]})
    keys = jax.random.split(KEY, 3)
    # A run on nothing fails alone.
    with pytest.warns(RuntimeWarning, match=r"at \[\[1, 0\], .*\[1, 2\], \[3, 0\]"):
        params = np.asarray(ssljax.sweep(learners, DATA, key=keys, keep=keep))
    assert (params.shape, len(traces)) == ((4, 3, 3, 2), 1)
    for lane, seed in (0, 2), (2, 1):
        expected = learners[lane].fit(DATA, key=keys[seed]).model.params
        np.testing.assert_allclose(params[lane, seed], expected, atol=1e-5)


def test_batches_shard_and_no_device_gathers_the_rows():
    x, y = np.tile(X, (30, 1))[:, None], np.tile(Y, 30)
    data = Data.from_arrays(x, y, labeled=np.arange(720) < 8)
    base = BASE.replace(apply=lambda w, s, x, **mode: apply(w, s, x[:, 0], **mode))
    learner, sharded = (
        FIX_MATCH.replace(base=base),
        data.shard(jax.make_mesh((4,), ("rows",))),
    )
    program = jax.jit(learner.fit).lower(sharded).compile()
    text = program.as_text()
    assert "f32[2,1,3]" in text  # A quarter of the unlabeled batch.
    assert not re.search(r"f32\[720,(1,)?3\]", text)
    expected = jax.jit(learner.fit)(data).targets
    np.testing.assert_allclose(program(sharded).targets, expected, atol=1e-4)


def test_compare_measures_from_the_same_updates_and_augmentation():
    baseline = FIX_MATCH.baseline()
    assert (type(baseline), baseline.augment, baseline.updates) == (
        LabelsOnly,
        FIX_MATCH.augment,
        12,
    )
    assert baseline.augmented_share == 0.5
    result = ssljax.compare({"FixMatch": FIX_MATCH}, DATA, labels_per_class=3, draws=2)
    assert [row["baseline"] for row in result.rows] == [
        None,
        "supervised LabelsOnly",
    ] * 2
    assert min(row["accuracy"] for row in result.rows) > 0.7


def test_a_run_on_nothing_fails_alone_in_a_comparison():
    strict = FIX_MATCH.replace(threshold=1)
    result = ssljax.compare({"strict": strict}, DATA, labels_per_class=3, draws=1)
    assert [row["status"] for row in result.rows] == ["MAX_STEPS", "INVALID_INPUT"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: VAT(ssljax.NaiveBayes()), TypeError, "base must be a network"),
        (lambda: FixMatch(BASE, None), TypeError, "augment must be a function"),
        (lambda: FixMatch(BASE, Noise), TypeError, "augment must be a function"),
        (lambda: FIX_MATCH.fit(DATA, until=0), ValueError, "until must be at least 1"),
        (lambda: FIX_MATCH.fit(DATA, save_every=-1), ValueError, "save_every"),
        (
            lambda: FIX_MATCH.fit(DATA, checkpoint="no/such"),
            FileNotFoundError,
            "folder",
        ),
        (lambda: jax.jit(lambda: FIX_MATCH.fit(DATA, until=1))(), TypeError, "outside"),
        (lambda: CORAL(BASE).fit(Data.from_labels(X, Y)), ValueError, "target rows"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
