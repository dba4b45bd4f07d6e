"""A tagger on CRFsuite's averaged perceptron."""

import itertools
import tempfile
import unicodedata
from pathlib import Path


def kind_of(character):
    category = unicodedata.category(character)
    if category[0] == "P" or (character.isascii() and not character.isalnum()):
        return character
    return {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "9"}.get(category, category[0])


def shape(word):
    """The kinds of its characters, with each run as one: "McCoy's" is "XxXx'x"."""
    return "".join(kind for kind, _ in itertools.groupby(map(kind_of, word)))


def features_of(sentences):
    """Words, shapes and affixes, two words to each side. Each word is examined once."""
    own = {}
    for tokens in sentences:
        for word in tokens:
            if word not in own:
                lower = word.lower()
                own[word] = ["bias", f"w={word}", f"l={lower}", f"sh={shape(word)}"]
                own[word] += [f"p{n}={lower[:n]}" for n in (1, 2, 3)]
                own[word] += [f"s{n}={lower[-n:]}" for n in (1, 2, 3, 4)]
        near = ["<s>", "<s>", *map(str.lower, tokens), "</s>", "</s>"]
        yield [
            own[word]
            + [f"{offset}={near[i + 2 + offset]}" for offset in (-2, -1, 1, 2)]
            for i, word in enumerate(tokens)
        ]


def train(tokens, tags):
    """Train its averaged perceptron for 10 epochs. Return a function that tags."""
    import pycrfsuite

    trainer = pycrfsuite.Trainer("ap", {"max_iterations": 10}, verbose=False)
    for features, labels in zip(features_of(tokens), tags, strict=True):
        trainer.append(features, labels)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/model")
        model = Path(folder, "model").read_bytes()

    def predict(sentences):
        tagger = pycrfsuite.Tagger()
        with tagger.open_inmemory(model):
            return list(map(tagger.tag, features_of(sentences)))

    return predict
