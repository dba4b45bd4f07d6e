"""Libraries of approximate search. Each finds the `K` rows nearest to every row."""

import numpy as np

K = 11  # Ten neighbors, and the row itself.


def faiss_graph(x):
    import faiss

    index = faiss.IndexHNSWFlat(x.shape[1], 16)
    index.add(x)
    return index.search(x, K)[1]


def usearch_graph(x):
    from usearch.index import Index

    index = Index(
        ndim=x.shape[1],
        metric="l2sq",
        dtype="f32",
        expansion_add=40,
        expansion_search=16,
    )
    index.add(np.arange(len(x)), x)
    return index.search(x, K).keys


def voyager_graph(x):
    from voyager import Index, Space

    index = Index(Space.Euclidean, x.shape[1], M=16, ef_construction=40)
    index.add_items(x)
    return index.query(x, K, query_ef=16)[0]


def pynndescent_graph(x):
    from pynndescent import NNDescent

    return NNDescent(x, n_neighbors=K + 4, random_state=0).neighbor_graph[0][:, :K]


BY_PACKAGE = {
    "faiss": faiss_graph,
    "voyager": voyager_graph,
    "usearch": usearch_graph,
    "pynndescent": pynndescent_graph,
}
