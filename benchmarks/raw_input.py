"""Raw texts and tables: accuracy and the cost of encoding, beside scikit-learn."""

import contextlib
import io
import tempfile
import warnings

import datasets
import measure
import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import ssljax
from ssljax.cli.main import main as command

LABELS, TEXT_ROWS = 300, 3000


def encode(path, frame):
    if datasets.is_text(path):
        return ssljax.Data.from_texts(frame["text"], frame["label"])
    return ssljax.Data.from_table(frame, label="label")


def peer_features(path, frame):
    """Each pipeline's features, and its C."""
    if not datasets.is_text(path):
        encoder, frame = datasets.one_hot_encoder(frame)
        return [(encoder.fit_transform(frame), 1)]
    lengths = (1, 2) if path.name.startswith("thucnews_zh") else (2, 5)
    options = [{}, {"analyzer": "char_wb", "ngram_range": lengths}]
    vectorizers = (TfidfVectorizer(sublinear_tf=True, **each) for each in options)
    return [(vectorizer.fit_transform(frame["text"]), 10) for vectorizer in vectorizers]


def peer_accuracy(x, c, y, labeled):
    if not isinstance(x, np.ndarray):  # The other columns would get weight 0.
        x = x[:, np.unique(x[labeled].indices)]
    model = LogisticRegression(C=c, max_iter=500).fit(x[labeled], y[labeled])
    return model.score(x[~labeled], y[~labeled])


def peer_encoding(path, frame, data):
    """A function that makes the same features with scikit-learn."""
    if not datasets.is_text(path):
        encoder, frame = datasets.one_hot_encoder(frame)
        return lambda: encoder.fit_transform(frame)
    from ssljax.features import words

    counters = [CountVectorizer(token_pattern=words._WORD)]
    if runs := data.encoder.readers[0].runs:
        lengths = 2, max(map(len, runs))
        counters.append(CountVectorizer(analyzer="char_wb", ngram_range=lengths))
    return lambda: [counter.fit_transform(frame["text"]) for counter in counters]


def predict_whole_file(model, path):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        ssljax.save(f"{folder}/model", model)
        arguments = [
            "predict",
            f"{folder}/model",
            str(path),
            "--out",
            f"{folder}/o.csv",
        ]
        assert command(arguments) == 0


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--speed-only", action="store_true")
    options = parser.parse_args()
    measure.print_environment()
    warnings.simplefilter("ignore", UserWarning)
    print("Set | ssljax | The better pipeline | Time to encode, over scikit-learn's")
    gains, ratios = {True: [], False: []}, {True: [], False: []}
    for name, path in datasets.raw_files(options.data).items():
        if options.only and name not in options.only:
            continue
        is_text = datasets.is_text(path)
        frame = datasets.raw_frame(path, TEXT_ROWS if is_text else None)
        y, data = frame["label"].to_numpy(), encode(path, frame)
        _, times = measure.race(
            {
                "ours": lambda p=path, f=frame: encode(p, f).x,
                "peer": peer_encoding(path, frame, data),
            },
            repeats=1 if is_text else 3,
        )
        if options.speed_only:
            print(
                name,
                f"{times['ours']:.3f} s",
                f"{times['ours'] / times['peer']:.2f}",
                flush=True,
            )
            continue
        ours, masks = (
            [],
            [datasets.draw_at_random(y, LABELS, s) for s in range(options.draws)],
        )
        for labeled in masks:
            model = ssljax.LogisticRegression().fit(data.with_labeled(labeled)).model
            ours.append(np.mean((model.predict(data.x) == y)[~labeled]))
        predict_whole_file(model, path)
        peers = [
            [peer_accuracy(*f, y, m) for m in masks] for f in peer_features(path, frame)
        ]
        best, ratio = max(peers, key=np.mean), times["ours"] / times["peer"]
        gains[is_text].append(100 * (np.mean(ours) - np.mean(best)))
        ratios[is_text].append(ratio)
        print(
            name,
            *map(measure.percent, (ours, best)),
            f"{ratio:.2f}",
            sep=" | ",
            flush=True,
        )
    for is_text, title in (True, "texts"), (False, "tables"):
        if found := gains[is_text]:
            print(
                f"{title}: {np.mean(found):+.1f} points, from {min(found):+.1f} to "
                f"{max(found):+.1f}; time {np.median(ratios[is_text]):.2f}, at most "
                f"{max(ratios[is_text]):.2f}"
            )


if __name__ == "__main__":
    main()
