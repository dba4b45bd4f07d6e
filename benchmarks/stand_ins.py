"""A data folder of made-up sets, with the layout and the sizes of the real ones."""

import itertools
import json
import lzma
import string

import numpy as np

from benchmarks import datasets

LETTERS = itertools.product(string.ascii_lowercase, repeat=4)
WORDS = np.array(["".join(letters) for letters in itertools.islice(LETTERS, 100_000)])


def write(folder, share=1.0):
    """All that the table of speed reads, with this share of the rows."""
    random = np.random.default_rng(0)
    newsgroups(folder / "20newsgroups", random, share)
    treebank(folder / "tagging", random, share)
    images(folder / "images", random, share)
    corpus(folder, random, share)


def zipf(random, words, size):
    return (words ** random.random(size)).astype(int) - 1


def write_lines(path, lines):
    path.parent.mkdir(exist_ok=True)
    with lzma.open(path, "wt", preset=0, encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def newsgroups(folder, random, share):
    """Few words tell the class, or EM would stop changing after one round."""
    centers, vectors = random.normal(size=(20, 384)), {}
    topics = random.integers(200, 20_000, (20, 1000))

    def document(label):
        length = 20 + int(random.lognormal(4, 0.9))
        words = zipf(random, 42_000, length)
        on_topic = random.random(length) < 0.1
        words[on_topic] = topics[label, zipf(random, 1000, on_topic.sum())]
        return json.dumps({"text": " ".join(WORDS[words]), "label": label})

    for split, count in ("train", 11_314), ("test", 7532):
        y = np.arange(round(share * count)) % 20
        write_lines(folder / f"{split}.jsonl.xz", map(document, y.tolist()))
        vectors[split] = np.float16(centers[y] + 5 * random.normal(size=(len(y), 384)))
    np.savez(folder / "minilm.npz", **vectors)


def treebank(folder, random, share):
    """A word has one of 17 tags, and takes another about as often as in English."""

    def sentence(split):
        words = zipf(random, 20_000, min(1 + int(random.gamma(1.7, 9.3)), 159))
        tags = (words + (random.random(len(words)) < 0.02)) % 17
        row = {"split": split, "genre": "", "tokens": WORDS[words].tolist()}
        return row | {"upos": list(map(str, tags)), "heads": [*range(len(words))]}

    splits = ["train"] * round(share * 12_544) + ["test"] * round(share * 2077)
    write_lines(folder / "ewt.jsonl.xz", map(json.dumps, map(sentence, splits)))


def images(folder, random, share):
    """Each is a mix of a few coarse patterns, of which the first is its class's."""
    folder.mkdir()
    y = np.arange(round(share * 60_000)) % 10
    for name in "mnist", "fashion_mnist":
        patterns = np.kron(random.random((26, 7, 7)), np.ones((4, 4))).astype("f4")
        mix = np.c_[np.eye(10)[y], random.random((len(y), 16))].astype("f4")
        x = np.uint8(np.tensordot(mix, patterns, 1) * (255 / 17))
        np.savez(folder / name, x_train=x, y_train=y, x_test=x[:0], y_test=y[:0])


def corpus(folder, random, share):
    """Each line favors the words of one topic, which count as similar."""

    def line(topic):
        words = zipf(random, 100_000, 1000)
        words[::4] += topic - words[::4] % 10
        return " ".join(WORDS[words])

    topics = np.arange(round(share * 16_600)) % 10
    write_lines(datasets.wikipedia(folder), map(line, topics))
    pairs = itertools.combinations(range(100, 127), 2)
    scored = (f"{WORDS[i]}\t{WORDS[j]}\t{int(i % 10 == j % 10)}\n" for i, j in pairs)
    (folder / "wordsim").mkdir()
    (folder / "wordsim" / "wordsim353.tsv").write_text("".join(scored))
