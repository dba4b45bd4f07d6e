"""Comparisons of time with a peer. Ours include converting and checking the input."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import threadpoolctl
from sklearn import linear_model, naive_bayes, semi_supervised
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.svm import LinearSVC

import ssljax
from benchmarks import (
    datasets,
    embeddings,
    labels,
    peers,
    report,
    semi,
    synthetic,
    timing,
)
from benchmarks.peers import crfsuite, fix_match, indexes, qn_s3vm
from benchmarks.peers import em as em_loops
from ssljax import shift, structured

COLUMNS = "Work", "First call", "Warm", "Peer", "Its time", "Ratio", "Result"


def print_times(work, ours, peer="", their_time=None, result=""):
    """A row under `COLUMNS`. `ours` is a `Timing`."""
    ratio = f"{report.digits(their_time / ours.warm)}×" if their_time else ""
    first, warm, theirs = map(report.digits, (ours.first, ours.warm, their_time))
    report.row(work, first, warm, peer, theirs, ratio, result)


def contest(work, ours, peer, theirs, check=None, *, repeats=3, needs=None):
    """Race two functions. `check` compares their results, and returns some text."""
    if needs and not peers.installed(needs):
        print_times(work, *timing.race(ours, repeats=repeats))
        return
    ours, theirs = timing.race(ours, theirs, repeats=repeats)
    result = check(ours.result, theirs.result) if check else ""
    print_times(work, ours, peer, theirs.warm, result)


def equal_share(ours, theirs):
    return f"{np.mean(ours == theirs):.1%} equal predictions"


def accuracies(ours, theirs):
    return f"Accuracy {report.percent(ours)} against {report.percent(theirs)}"


def em(folder):
    x, y, x_test, _ = datasets.newsgroups_counts(folder)
    labeled, scaled_test = labels.per_class(y, 15, 0), em_loops.scaled(x_test)
    base = ssljax.NaiveBayes(em_loops.ALPHA, document_length=em_loops.LENGTH)
    learner = ssljax.EM(base, max_steps=em_loops.ROUNDS, tol=0, textbook=True)
    contest(
        "Ten rounds of `EM`, from a SciPy matrix",
        lambda: learner.fit(ssljax.Data.from_labels(x, y, labeled=labeled)),
        "A loop on `MultinomialNB`",
        lambda: em_loops.on_repeated_rows(x, y, labeled),
        lambda fit, peer: equal_share(
            fit.model.predict_index(x_test), peer.predict(scaled_test)
        ),
        repeats=1,
    )

    def check(fit, peer):
        log_words, log_prior = peer
        expected = (scaled_test @ log_words + log_prior).argmax(1)
        return equal_share(fit.model.predict_index(x_test), expected)

    jax.clear_caches()
    data, scaled = ssljax.Data.from_labels(x, y, labeled=labeled), em_loops.scaled(x)
    inputs = scaled[labeled], np.asarray(data.targets)[labeled], scaled[~labeled]
    contest(
        "The same, from `Data`",
        lambda: learner.fit(data),
        "A float32 SciPy loop",
        lambda: em_loops.in_scipy(*inputs, em_loops.ALPHA),
        check,
        repeats=15,
    )
    alphas = np.geomspace(0.01, 1, 16)
    learners = ssljax.grid(learner, {"base.alpha": alphas})
    contest(
        "A `sweep` of 16 such fits",
        lambda: ssljax.sweep(learners, data),
        "That loop, 16 times",
        lambda: [em_loops.in_scipy(*inputs, alpha) for alpha in alphas],
        lambda fits, loops: check(fits[15], loops[15]),
    )


def log_losses(scores, is_true):
    return -scipy.special.log_softmax(scores, axis=1)[is_true]


def hinge_losses(scores, is_true):
    return np.maximum(0, 1 - np.where(is_true, scores, -scores)).sum(1)


def linear(folder):
    x, y, x_test, y_test = datasets.newsgroups_tf_idf(folder)
    uneven = np.random.default_rng(0).uniform(0.2, 1.8, len(y)).astype(x.dtype)

    def on_the_test_set(*models):
        return accuracies(*(np.mean(m.predict(x_test) == y_test) for m in models))

    def objectives(losses):
        def value(weights, intercept):
            weights = np.asarray(weights, float)
            scores = x @ weights + np.asarray(intercept, float)
            penalty = (weights**2).sum() / 2
            return penalty + uneven @ losses(scores, y[:, None] == np.unique(y))

        def check(ours, peer):
            theirs = value(peer.coef_.T, peer.intercept_)
            return f"Objective {value(ours.weights, ours.intercept) / theirs - 1:+.2%}"

        return check

    def against(work, learner, peer, check=on_the_test_set, weight=None):
        def ours():
            return learner.fit(ssljax.Data.from_labels(x, y, weight=weight)).model

        def theirs():  # Its sparse solvers are quickest with one thread of BLAS.
            with threadpoolctl.threadpool_limits(1):
                return peer.fit(x, y, sample_weight=weight)

        contest(work, ours, f"`{type(peer).__name__}`", theirs, check)

    against(
        "Weighted `LogisticRegression`",
        ssljax.LogisticRegression(l2=0.5),
        linear_model.LogisticRegression(max_iter=10_000),
        objectives(log_losses),
        uneven,
    )
    against(
        "Weighted `LinearSVM`",
        ssljax.LinearSVM(),
        LinearSVC(loss="hinge", random_state=0),
        objectives(hinge_losses),
        uneven,
    )
    ten_epochs = {"penalty": None, "eta0": 1.0, "max_iter": 10, "tol": None}
    sgd = functools.partial(linear_model.SGDClassifier, random_state=0, **ten_epochs)
    perceptron = functools.partial(sgd, loss="perceptron", learning_rate="constant")
    against("`Perceptron`, ten epochs", ssljax.Perceptron(), perceptron(average=True))
    against("The same, not averaged", ssljax.Perceptron(averaged=False), perceptron())
    against("`PassiveAggressive`", ssljax.PassiveAggressive(), sgd(learning_rate="pa1"))


def five_draws(work, learner, peer, make_peer, dataset, needs=None):
    """Each side fits five draws of 300 labels, from the same matrix."""
    x, y, x_test, y_test = dataset
    y, y_test = labels.numbered(y), labels.numbered(y_test)
    masks = [labels.per_class(y, 15, seed) for seed in range(5)]

    def ours():
        data = ssljax.Data.from_labels(x, y)
        return [
            learner.fit(data.with_labeled(mask), key=jax.random.key(seed)).model
            for seed, mask in enumerate(masks)
        ]

    def theirs():
        return [
            make_peer(seed).fit(x, np.where(mask, y, -1))
            for seed, mask in enumerate(masks)
        ]

    def scores(models):
        return [np.mean(model.predict(x_test) == y_test) for model in models]

    def check(ours, theirs):
        return accuracies(scores(ours), scores(theirs))

    contest(work, ours, peer, theirs, check, repeats=1, needs=needs)


def bootstrapping(folder):
    def tri_training(seed):
        from sslearn.wrapper import TriTraining

        return TriTraining(naive_bayes.GaussianNB(), random_state=seed)

    five_draws(
        "`SelfTraining`, five draws",
        ssljax.SelfTraining(ssljax.NaiveBayes(), textbook=True),
        "`SelfTrainingClassifier`",
        lambda _: semi_supervised.SelfTrainingClassifier(naive_bayes.MultinomialNB()),
        datasets.newsgroups_counts(folder),
    )
    five_draws(
        "`TriTraining` on sentence vectors, five draws",
        ssljax.TriTraining(ssljax.GaussianNaiveBayes(), textbook=True),
        "sslearn",
        tri_training,
        datasets.newsgroups_vectors(folder),
        needs="sslearn",
    )


def spreading(work, x, y):
    y = labels.numbered(y)
    given = np.where(labels.per_class(y, 15, 0), y, -1)
    contest(
        work,
        lambda: ssljax.LabelSpreading(textbook=True).fit(
            ssljax.Data.from_labels(x, given, unlabeled=-1)
        ),
        "scikit-learn's",
        lambda: semi_supervised.LabelSpreading(kernel="knn").fit(x, given),
        lambda fit, peer: accuracies(
            np.mean(labels.given_by(fit) == y), np.mean(peer.transduction_ == y)
        ),
        repeats=5,
    )


def knn(work, x, y, x_test, _):
    def ours():
        fit = ssljax.KNN(metric="cosine").fit(ssljax.Data.from_labels(x, y))
        return fit.model.predict(x_test)

    def theirs():
        return KNeighborsClassifier(metric="cosine").fit(x, y).predict(x_test)

    contest(work, ours, "`KNeighborsClassifier`", theirs, equal_share)


def graphs(folder):
    vectors = datasets.newsgroups_vectors(folder)
    spreading("`LabelSpreading` on sentence vectors", *vectors[:2])
    moons = make_moons(30_000, noise=0.1, random_state=0)
    spreading("The same on 30,000 rows in two dimensions", *moons)
    knn("Cosine `KNN` on sentence vectors, fit and predict", *vectors)
    knn("The same on tf-idf", *datasets.newsgroups_tf_idf(folder))


def spread_over(x, y, exact=False):
    """A function that gives the accuracy of spreading from 100 labels a class."""
    labeled = labels.per_class(y, 100, 0)
    learner = ssljax.LabelSpreading(exact=exact, textbook=True)

    def accuracy():
        fit = learner.fit(ssljax.Data.from_labels(x, y, labeled=labeled))
        return np.mean(labels.given_by(fit) == y)

    return accuracy


def graph_recall(x):
    """The share of true neighbors in the graph, for a sample of the rows."""
    graph, norms = ssljax.neighbor_graph(x).to_scipy(), np.square(x).sum(1)
    shares = []
    for row in range(0, len(x), len(x) // 500):
        nearest = np.argpartition(norms - 2 * x @ x[row], 10)[:11]
        shares.append(np.isin(graph[[row]].indices, nearest).mean())
    return np.mean(shares)


def large_graph(folder):
    x, y = datasets.image_vectors(folder, 200_000)
    small, large = timing.race(
        spread_over(x[:20_000], y[:20_000]), spread_over(x, y), repeats=1
    )
    exact_time, exact = timing.seconds(spread_over(x, y, exact=True))
    print_times(
        "`LabelSpreading` on 200,000 rows of 64 columns",
        large,
        "`exact=True`, first call",
        exact_time,
        f"Recall {graph_recall(x):.3f}. {accuracies(large.result, exact)}. "
        f"{large.warm / small.warm:.0f} times as long as on 20,000 rows",
    )


def huge_graph(folder):
    (ours,) = timing.race(
        spread_over(*datasets.image_vectors(folder, 10**6)), repeats=0
    )
    peak, accuracy = report.gigabytes(timing.peak_bytes()), report.percent(ours.result)
    result = f"Peak memory {peak} GB; accuracy {accuracy}"
    print_times("The same on a million rows", ours, result=result)


def weights(_):
    source, target = synthetic.gaussians(0, 5000, 5, 0.7)
    x, domains = np.r_[source, target], np.repeat([1, -1], 5000)
    bandwidth = 2.0
    gamma = 0.5 / bandwidth**2
    ratio = np.exp(source.sum(1) * 0.7 / np.sqrt(5))
    ratio /= ratio.mean()
    gram = rbf_kernel(source, gamma=gamma)
    across = rbf_kernel(source, target, gamma=gamma).mean(1)
    within = rbf_kernel(target, gamma=gamma).mean()

    def by_skada(name, **options):
        import skada

        adapter = getattr(skada, f"{name}ReweightAdapter")(gamma=gamma, **options)
        adapter.fit(x, sample_domain=domains)
        return adapter.compute_weights(x, sample_domain=domains)[:5000]

    def by_densratio():
        from densratio import uLSIF

        np.random.seed(0)  # noqa: NPY002
        fit = uLSIF(target, source, sigma=bandwidth, lambda_=0.01, verbose=False)
        return fit.compute_density_ratio(source)

    # Each objective as a function of the source's weights alone; lower is better.
    def discrepancy(w):
        return w @ gram @ w / len(w) ** 2 - 2 * w @ across / len(w) + within

    def divergence(w):
        return np.mean(ratio * np.log(ratio / np.maximum(w, 1e-12)))

    def squared_error(w):
        return np.mean((w - ratio) ** 2) / 2

    def against(work, weigh, peer, theirs, objective, repeats=15):
        def check(*results):
            first, second = (objective(w / w.mean()) for w in map(np.float64, results))
            name = objective.__name__.replace("_", " ").capitalize()
            return f"{name} {first:.2g} against {second:.2g}"

        ours = functools.partial(weigh, source, target)
        contest(work, ours, peer, theirs, check, repeats=repeats, needs=peer)

    against(
        "`KMM` on 5,000 rows a domain",
        shift.KMM(bandwidth=bandwidth).weights,
        "skada",
        lambda: by_skada("KMM", solver="frank-wolfe"),
        discrepancy,
        repeats=1,
    )
    kliep = shift.KLIEP(bandwidth=bandwidth).weights
    for work, weigh in (
        ("`KLIEP` on 5,000 rows a domain", kliep),
        ("The same under `jax.jit`", jax.jit(kliep)),
    ):
        against(
            work, weigh, "skada", lambda: by_skada("KLIEP", random_state=0), divergence
        )
    against(
        "`ULSIF` on 5,000 rows a domain",
        shift.ULSIF(bandwidth=bandwidth, l2=0.01).weights,
        "densratio",
        by_densratio,
        squared_error,
    )


def skip_gram(folder):
    def check(*vectors):
        pairs = folder / "wordsim" / "wordsim353.tsv"
        ours, theirs = (each.evaluate_similarity(pairs).spearman for each in vectors)
        return f"WordSim-353 {ours:.3f} against {theirs:.3f}"

    with embeddings.unpacked(folder) as text:
        contest(
            "`SGNS` on 16.6 million tokens",
            lambda: embeddings.train("sgns", text, 0),
            "gensim",
            lambda: embeddings.train("gensim", text, 0),
            check,
            repeats=1,
            needs="gensim",
        )


def networks(_):
    (x, y), updates = synthetic.images(5000), fix_match.UPDATES
    data = ssljax.Data.from_arrays(x, y, labeled=np.arange(len(y)) < fix_match.LABELS)
    base = ssljax.Gradient(
        fix_match.init,
        fix_match.apply,
        learning_rate=fix_match.RATE,
        batch_size=fix_match.LABELED,
    )
    learner = ssljax.FixMatch(
        base,
        fix_match.WARP,
        augmented_share=1,
        textbook=True,
        updates=updates,
        progress=False,
    )
    scan = jax.jit(fix_match.by_hand, static_argnums=3)
    arguments = jnp.asarray(x), jnp.asarray(y), jax.random.key(0), updates
    others = {"A hand-written `scan`": lambda: scan(*arguments)}
    if peers.installed("torch"):
        others["Eager PyTorch"] = lambda: fix_match.in_pytorch(x, y, updates)
    ours, *theirs = timing.race(lambda: learner.fit(data), *others.values(), repeats=3)
    works = "`FixMatch`, 1,000 updates of a 784-256-128-10 network", "The same"
    for work, peer, times in zip(works, others, theirs, strict=False):
        print_times(work, ours, peer, times.warm)

    thresholds = {"threshold": [0.5, 0.6, 0.7, 0.8]}
    learners = ssljax.grid(learner.replace(updates=400), thresholds)
    keys = jax.random.split(jax.random.key(0), 4)
    singles = [learners[number] for number in range(4)]
    singles[0].fit(data)
    compiled = timing.compilations()

    def count_fit_programs(*_):  # The small ones around them compile far sooner.
        return f"Compilations: {sum(each > max(compiled) / 2 for each in compiled)}"

    contest(
        "A `sweep` of 4 thresholds by 4 seeds, 400 updates",
        lambda: ssljax.sweep(learners, data, key=keys),
        "16 warm fits",
        lambda: [single.fit(data, key=key) for single in singles for key in keys],
        count_fit_programs,
    )


def tagging(folder):
    """From lists of tokens, so that finding the features is part of each time."""
    train = datasets.treebank(folder, "ewt")("train")
    tokens, tags = (list(map(list, part)) for part in (train.tokens, train.tags))

    def ours(update):
        bank = structured.Treebank.from_lists(tokens, tags=tags)
        return structured.Tagger(update=update).fit(bank)

    runs = [lambda: ours("perceptron"), lambda: ours("MIRA")]
    if peers.installed("pycrfsuite"):
        runs.append(lambda: crfsuite.train(tokens, tags))
    perceptron, mira, *theirs = timing.race(*runs, repeats=3)
    peer = ("CRFsuite's perceptron", theirs[0].warm) if theirs else ()
    print_times("`Tagger` on EWT, ten epochs", perceptron, *peer)
    print_times("The same with MIRA", mira, *peer)


PARTS = {
    "em": em,
    "linear": linear,
    "bootstrapping": bootstrapping,
    "graphs": graphs,
    "large-graph": large_graph,
    "huge-graph": huge_graph,
    "weights": weights,
    "skip-gram": skip_gram,
    "networks": networks,
    "tagging": tagging,
}


def speed(folder, *, parts=tuple(PARTS)):
    """The time of each family of learners beside a peer's, each in a fresh process."""
    report.header(*COLUMNS)
    for part in parts:
        timing.in_fresh_process(PARTS[part], folder)


def tuned_index(x):
    """The index alone: `neighbor_graph` also compiles, and weighs the edges."""
    from ssljax._linalg import host_search

    every = np.ones(len(x), bool)
    arguments = indexes.K, False, x, x, every, every, ~every
    return host_search.run(host_search.by_index, *arguments)[0]


def neighbor_indexes(folder, *, rows=200_000):
    """Libraries of approximate search, on the graph of images in 64 dimensions."""
    x, _ = datasets.image_vectors(folder, rows)
    exact = NearestNeighbors(n_neighbors=indexes.K).fit(x)
    truth = exact.kneighbors(x[::100], return_distance=False)[:, 1:]
    searches = {"ssljax": tuned_index} | {
        name: each for name, each in indexes.BY_PACKAGE.items() if peers.installed(name)
    }
    report.header("Index", "Seconds", "Recall", "First call, on 5,000 rows")
    for name, search in searches.items():
        first, _ = timing.seconds(search, x[:5000])
        taken, found = timing.seconds(search, x)
        recall = (found[::100, :, None] == truth[:, None]).any(1).mean()
        report.row(name, report.digits(taken), f"{recall:.3f}", f"{first:.1f}")


TWO_CLASSES = "g241c", "g241d", "digit1", "usps", "bci", "text"


def s3vm_speed(folder, *, sets=TWO_CLASSES, peer=None):
    """`S3VM` beside QN-S3VM, over the SSL book's 12 splits with 100 labels.

    --peer is an interpreter that can import QN-S3VM; see docs/benchmarks.md.
    """
    report.header(*COLUMNS)
    for name in sets:
        x, y, masks = datasets.ssl_book(folder, name)
        errors = functools.partial(semi.errors, ssljax.S3VM(textbook=True), x, y, masks)
        (ours,) = timing.race(errors, repeats=1)
        result = f"Error {report.percent(ours.result)}"
        if peer is None:
            print_times(name, ours, result=result)
            continue
        # QN-S3VM averages its losses, where S3VM sums over the 100 labeled rows.
        theirs, taken = qn_s3vm.run(peer, x, y, masks, semi.matching_l2(x) / 100)
        difference = report.percent(ours.result - theirs, signed=True)
        result += f" against {report.percent(theirs)}: {difference}"
        print_times(name, ours, "QN-S3VM", taken, result)
