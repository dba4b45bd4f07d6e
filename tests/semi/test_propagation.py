import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from scipy.spatial.distance import cdist

import ssljax
from ssljax import KNN, Data, LabelPropagation, LabelSpreading, Status, neighbor_graph
from ssljax.testing import check_learner

HARMONIC, SPREADING = LabelPropagation(textbook=True), LabelSpreading(textbook=True)
BOTH = pytest.mark.parametrize("learner", [HARMONIC, SPREADING], ids=repr)
X4 = np.array([[0.0], [1], [9], [10]])


def on_graph(graph, y, **options):
    return Data.from_labels(np.zeros((len(y), 1)), y, graph=graph, **options)


def four_nodes(edges):
    graph = np.zeros((4, 4))
    for (i, j), weight in edges.items():
        graph[i, j] = graph[j, i] = weight
    return graph


def path(weights):
    graph = scipy.sparse.diags_array([weights, weights], offsets=[1, -1])
    return on_graph(graph, [0, *[None] * (len(weights) - 1), 1])


def direct(learner, graph, targets):
    """The textbook formulas, by a float64 factorization."""
    graph, targets = (
        scipy.sparse.csr_array(graph, dtype=float),
        np.array(targets, float),
    )
    degree, free = graph.sum(1), ~targets.any(1)
    if isinstance(learner, LabelSpreading):
        root = scipy.sparse.diags_array(degree**-0.5)
        system = (
            scipy.sparse.eye_array(len(degree)) - learner.alpha * root @ graph @ root
        )
        targets = scipy.sparse.linalg.spsolve(system.tocsc(), targets)
    else:
        system = (scipy.sparse.diags_array(degree) - graph)[free][:, free]
        targets[free] = scipy.sparse.linalg.spsolve(system, (graph @ targets)[free])
    return targets / targets.sum(1, keepdims=True)


def random_problem():
    random = np.random.default_rng(0)
    graph = random.random((24, 24)) * (random.random((24, 24)) < 0.2)
    graph = np.triu(graph + np.eye(24, k=1), 1)
    return graph + graph.T, [0, 1, 2, 0, *[None] * 20]


@pytest.mark.slow
@pytest.mark.parametrize("textbook", [True, False])
def test_meets_the_contract_on_features(textbook):
    check_learner(LabelSpreading(textbook=textbook))


def test_meets_the_contract_on_a_given_graph():
    graph, y = random_problem()
    y[4:6] = 1, 2
    checks = ["vmap", "bad_lane"]
    data = on_graph(graph, y).replace(x=np.arange(len(y))[:, None] ** 1.5)
    check_learner(HARMONIC, data, checks=checks)


@BOTH
def test_matches_a_direct_solve_whatever_the_scale_diagonal_or_direction(learner):
    graph, y = random_problem()
    expected = direct(learner, graph, on_graph(graph, y).targets)
    for given in graph, graph * 1e-30, graph * 1e37, graph + np.eye(24), np.triu(graph):
        fit = learner.fit(on_graph(given, y))
        np.testing.assert_allclose(fit.targets, expected, atol=1e-5)
        assert fit.status == Status.CONVERGED
        assert (np.diff(fit.history["objective"]) <= 0).all()


@BOTH
def test_a_row_weight_counts_as_copies_of_the_node(learner):
    graph, y = random_problem()
    weight = np.arange(1, 25) % 3 + 1
    copies = np.repeat(np.arange(24), weight)
    data = on_graph(graph, y, weight=weight)
    expected = direct(learner, graph[copies][:, copies], data.targets[copies])
    np.testing.assert_allclose(learner.fit(data).targets[copies], expected, atol=1e-5)


def test_a_long_path_converges_or_says_that_it_did_not():
    fit = HARMONIC.fit(path(np.ones(200)))
    np.testing.assert_allclose(fit.targets[:, 1], np.arange(201) / 200, atol=1e-5)
    assert fit.status == Status.CONVERGED
    cut_short = HARMONIC.replace(max_steps=20).fit(path(np.ones(200)))
    assert cut_short.status == Status.MAX_STEPS
    assert cut_short.reached.sum() == 42


def test_weak_edges_are_not_lost_to_rounding():
    weights = np.ones(200)
    weights[[50, 150]] = 1e-9, 3e-9
    # Resistors in series: the probability rises with the resistance passed.
    resistance = np.append(0, np.cumsum(1 / weights))
    fit = HARMONIC.fit(path(weights))
    np.testing.assert_allclose(
        fit.targets[:, 1], resistance / resistance[-1], atol=1e-4
    )


def test_a_sparse_graph_may_list_each_edge_once():
    data = path(np.ones(200))
    one_way = on_graph(scipy.sparse.eye_array(201, k=1), [0, *[None] * 199, 1])
    fits = map(SPREADING.fit, (one_way, data))
    np.testing.assert_allclose(*(fit.targets for fit in fits), atol=1e-5)


@pytest.mark.parametrize("roughness", [0, 4])
def test_spreading_reaches_nodes_whose_scores_underflow_float32(roughness):
    # A label fades to 1e-100 in the middle, and much further over uneven edges.
    weights = np.random.default_rng(0).lognormal(sigma=roughness, size=200)
    data, learner = path(weights), SPREADING.replace(alpha=0.2)
    fit = learner.fit(data)
    expected = direct(learner, data.graph.to_scipy(), data.targets)
    np.testing.assert_allclose(fit.targets, expected, atol=1e-4)
    assert fit.status == Status.CONVERGED
    assert fit.reached.all()


def test_propagation_keeps_the_given_labels():
    star = four_nodes({(0, 1): 1, (0, 2): 5, (0, 3): 5})
    fit = HARMONIC.fit(on_graph(star, [None, 0, 1, 1]))
    np.testing.assert_allclose(fit.targets[0], [1 / 11, 10 / 11], rtol=1e-6)
    np.testing.assert_array_equal(fit.targets[1:], [[1, 0], [0, 1], [0, 1]])


def test_spreading_overrules_a_label_that_its_neighbors_contradict():
    fit = SPREADING.fit(on_graph(np.ones((4, 4)), [0, 1, 1, 1]))
    assert fit.targets.argmax(1).tolist() == [1, 1, 1, 1]


@BOTH
@pytest.mark.parametrize("edges", [{(0, 1): 1, (2, 3): 1}, {(2, 3): 1}, {}])
def test_unreached_nodes_are_flagged_and_get_the_class_frequencies(learner, edges):
    data = on_graph(four_nodes(edges), [0, 1, None, None], weight=[3, 1, 1, 1])
    fit = learner.fit(data)
    assert fit.status == Status.CONVERGED
    assert fit.reached.tolist() == [True, True, False, False]
    np.testing.assert_allclose(fit.targets[2:], [[0.75, 0.25]] * 2)
    if (0, 1) not in edges:
        np.testing.assert_array_equal(fit.targets[:2], np.eye(2))


def test_an_absent_node_hears_its_neighbors_but_passes_nothing_on():
    graph = four_nodes({(0, 2): 1, (1, 2): 3, (2, 3): 1})
    data = on_graph(graph, [0, 1, None, None], weight=[1, 1, 0, 1])
    fit = HARMONIC.fit(data)
    np.testing.assert_allclose(fit.targets[2:], [[0.25, 0.75], [0.5, 0.5]])
    assert fit.reached.tolist() == [True, True, True, False]


def test_class_mass_normalization():
    graph = four_nodes({(0, 1): 1, (1, 2): 2, (2, 3): 1})
    learner = HARMONIC.replace(class_proportions=[0.75, 0.25])
    fit = learner.fit(on_graph(graph, [0, None, None, 1]))
    # Each class has mass 1 in (0.6, 0.4) and (0.4, 0.6), so the odds triple.
    np.testing.assert_allclose(fit.targets[:, 0], [1, 9 / 11, 2 / 3, 0], rtol=1e-5)


def test_gradients_match_finite_differences_of_the_direct_solve():
    graph, y = random_problem()
    data = on_graph(graph, y)
    change = graph * np.add.outer(np.arange(24), np.arange(24)) / 24

    def loss(alpha, step):
        given = on_graph(graph + step * change, y)
        return jnp.log(SPREADING.replace(alpha=alpha).fit(given).targets[10:, 0]).sum()

    def exact(alpha, step):
        targets = direct(
            SPREADING.replace(alpha=alpha), graph + step * change, data.targets
        )
        return np.log(targets[10:, 0]).sum()

    h = 1e-5
    expected = [exact(0.8 + h, 0) - exact(0.8 - h, 0), exact(0.8, h) - exact(0.8, -h)]
    actual = jax.jit(jax.grad(loss, (0, 1)))(0.8, 0.0)
    np.testing.assert_allclose(actual, np.divide(expected, 2 * h), rtol=1e-3)


def test_features_give_the_neighbor_graph_and_label_new_rows():
    random = np.random.default_rng(0)
    x, new = random.normal(size=(2, 48, 12))
    y = [0, 1, 2, *[None] * 45]

    def kernel(distances):
        ordered = np.sort(distances, 1)
        least, most = ordered[:, :1], ordered[:, 9:10]
        return np.exp(-2 * (distances - least) / (most - least)) * (distances <= most)

    graph = kernel(cdist(x, x) + np.diag(np.full(48, np.inf)))
    built = neighbor_graph(x)
    np.testing.assert_allclose(built.to_scipy().toarray(), graph, atol=1e-5)
    np.testing.assert_allclose(built.T.to_scipy().toarray(), graph.T, atol=1e-5)

    expected = direct(SPREADING, graph + graph.T, on_graph(graph, y).targets)
    votes = kernel(cdist(new, x)) @ expected
    for scale in 1, 1e-20, 1e20:
        fit = SPREADING.fit(Data.from_labels(x * scale, y))
        np.testing.assert_allclose(fit.targets, expected, atol=1e-5)
        np.testing.assert_allclose(
            fit.model.predict_proba(new * scale),
            votes / votes.sum(1, keepdims=True),
            atol=1e-5,
        )


def scattered():
    """Three clusters that overlap, and four labels."""
    x = np.random.default_rng(0).normal(size=(96, 12))
    x[:, :3] += 2 * np.eye(3)[np.arange(96) % 3]
    return x, [0, 1, 2, 0, *[None] * 92]


def test_the_defaults_fade_and_weigh_by_distance_and_by_the_count_of_labels():
    x, y = scattered()
    given, graph = np.eye(3)[y[:4]], neighbor_graph(x)
    edges = (graph.to_scipy() + graph.to_scipy().T).toarray()[4:]
    alpha = 0.9 + edges[:, :4].sum() / edges.sum()
    assert alpha < 0.99
    system = np.diag(edges.sum(1)) - alpha * edges[:, 4:]
    scores = np.linalg.solve(system, edges[:, :4] @ given)
    distances = cdist(x[4:], x[:4])
    distances = np.stack([distances[:, c > 0].min(1) for c in given.T], 1)
    scores *= 0.04 + (distances.min(1, keepdims=True) / distances) ** 24
    scores *= [7 / 2, 6, 6]
    expected = scores / scores.sum(1, keepdims=True)

    learner = LabelPropagation()
    fit = learner.fit(Data.from_labels(x, y, graph=graph))
    assert fit.status == Status.CONVERGED
    np.testing.assert_allclose(fit.targets[4:], expected, atol=1e-4)

    # Features that the graph does not follow have no say.
    first, second = (
        learner.fit(Data.from_labels(np.roll(x, shift, 0), y, graph=graph)).targets
        for shift in (1, 2)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert abs(first[4:] - expected).max() > 0.1


def test_a_harmful_graph_gives_way_to_the_nearest_labeled_row():
    x, y = scattered()[0], np.arange(96) % 3
    x[:, :3] += 2 * np.eye(3)[y]
    # The neighbors of other rows: the same shapes, but no word on the classes.
    graph = neighbor_graph(np.random.default_rng(1).normal(size=x.shape))
    data = Data.from_labels(x, y, labeled=np.arange(96) < 18, graph=graph)
    fit = LabelPropagation().fit(data)
    assert (fit.status, fit.num_steps) == (Status.ROLLED_BACK, 0)
    nearest = y[cdist(x, x[:18]).argmin(1)]
    np.testing.assert_array_equal(fit.targets, np.eye(3)[nearest])
    assert np.mean(fit.model.predict(x) == y) > 0.9


def test_sparse_features_with_an_empty_row_and_a_far_query():
    for form in scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array:
        fit = HARMONIC.fit(Data.from_labels(form(X4), [0, None, None, 1]))
        assert fit.targets.argmax(1).tolist() == [0, 0, 1, 1]
    queries = scipy.sparse.csr_array([[0], [9], [100], [1e30]])
    assert fit.model.predict(queries)[:3].tolist() == [0, 1, 1]
    np.testing.assert_allclose(fit.model.predict_proba(queries)[3], [0.5, 0.5])


def test_cosine_joins_only_rows_with_something_in_common():
    graph = neighbor_graph(
        [[1, 0, 0], [5, 1, 0], [0, 0, 1], [0, 0, 0]], metric="cosine"
    )
    np.testing.assert_array_equal(graph.to_scipy().toarray(), four_nodes({(0, 1): 1}))


def test_progress_is_shown(capsys):
    data = on_graph(np.ones((4, 4)), [0, 1, None, None])
    jax.block_until_ready(SPREADING.replace(progress=True).fit(data))
    jax.effects_barrier()
    assert "LabelSpreading" in capsys.readouterr().err


@pytest.mark.parametrize(
    "wrapper", ["EM", "SelfTraining", "CoTraining", "CoEM", "TriTraining"]
)
def test_a_wrapper_does_not_silently_ignore_a_given_graph(wrapper):
    learner = getattr(ssljax, wrapper)(HARMONIC)
    data = Data.from_labels(np.eye(4), [0, None, None, 1], graph=np.ones((4, 4)))
    with pytest.raises(ValueError, match="Fit LabelPropagation on its own"):
        jax.eval_shape(learner.fit, data)


def test_a_wrapper_takes_a_graph_learner_that_goes_by_features():
    data = Data.from_labels(X4, [0, None, None, 1])
    fit = ssljax.SelfTraining(HARMONIC.replace(neighbors=1), textbook=True).fit(data)
    assert fit.labeled_round.tolist() == [0, 1, 1, 0]
    assert fit.targets.argmax(1).tolist() == [0, 0, 1, 1]


def test_the_baseline_is_the_nearest_labeled_row():
    assert repr(LabelSpreading(metric="cosine").baseline()) == repr(
        KNN(1, metric="cosine")
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: on_graph([[0, 2, 0], [2, 0, -1], [0, -1, 0]], [0, None, 1]),
            "negative",
        ),
        (lambda: on_graph(np.ones((2, 3)), [0, None, 1]), r"graph has shape \(2, 3\)"),
        (lambda: LabelSpreading(alpha=1), "alpha must be .* below 1"),
        (lambda: LabelPropagation(alpha=1.1), "alpha must be .* at most 1"),
        (lambda: LabelSpreading(nearness=-1), "nearness must be .* at least 0"),
        (lambda: LabelPropagation(0), "neighbors must be at least 1"),
        (lambda: neighbor_graph(X4, 0), "neighbors must be at least 1"),
        (lambda: neighbor_graph(np.ones((50_000, 1)), 50_000), "too many edges"),
    ],
)
def test_refuses_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_repeated_rows_do_not_cut_the_graph(form):
    x, y = np.repeat([0.0, 1, 100, 101], 20)[:, None], [None] * 80
    y[19], y[59] = "a", "b"
    fit = SPREADING.fit(Data.from_labels(form(x), y))
    assert fit.reached.all()
    assert fit.targets.argmax(1).tolist() == [0] * 40 + [1] * 40
    assert fit.model.predict([[1], [101]]).tolist() == ["a", "b"]


def test_by_cosine_multiples_of_a_row_are_repeats():
    x = np.array([[1, 3], [3, 9], [7, 21], [1, 1]])
    graph = neighbor_graph(x, 2, metric="cosine").todense()
    assert (graph > 0).astype(int).tolist() == [
        [0, 0, 0, 1],
        [1, 0, 0, 1],
        [1, 0, 0, 1],
        [1, 0, 0, 0],
    ]


@pytest.mark.parametrize("x", [np.eye(12), np.ones((12, 12))], ids=["eye", "ones"])
def test_a_model_of_placeholders_refuses_to_predict(x):
    y, path = ["a", *[None] * 10, "b"], np.eye(12, k=1)
    fit = HARMONIC.fit(Data.from_labels(x, y, graph=path))
    np.testing.assert_allclose(fit.targets[:, 1], np.arange(12) / 11, atol=1e-4)
    with pytest.raises(ValueError, match="only a placeholder"):
        fit.model.predict(x)
    real = Data.from_labels(x + np.arange(12)[:, None], y, graph=path)
    model = HARMONIC.fit(real).model
    assert model.predict(real.x)[[0, -1]].tolist() == ["a", "b"]
