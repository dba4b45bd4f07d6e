"""Whether self-training helps a forest, on the tables of `Auto`'s design."""

import auto_raw
import datasets
import numpy as np

import ssljax

ROWS, LABELS, DRAWS = 600, 100, range(3)


def main():
    forest, gains = ssljax.Forest(50), []
    self_trained = ssljax.SelfTraining(forest, threshold=0.8, max_steps=3)
    for name, path in datasets.raw_files(
        datasets.parser(__doc__).parse_args().data
    ).items():
        if datasets.is_text(path) or name in auto_raw.HELD_OUT:
            continue
        data = ssljax.Data.from_table(datasets.raw_frame(path, ROWS), label="label")
        y, scores = np.asarray(data.targets).argmax(1), []
        for mask in (datasets.draw_at_random(y, LABELS, seed) for seed in DRAWS):
            if len(set(y[mask])) > 1:
                fits = (
                    each.fit(data.with_labeled(mask)) for each in (forest, self_trained)
                )
                scores.append(
                    [
                        np.mean((fit.model.predict_index(data.x) == y)[~mask])
                        for fit in fits
                    ]
                )
        alone, after = 100 * np.mean(scores, 0)
        gains.append(after - alone)
        print(f"{name}: {alone:.1f}, {gains[-1]:+.1f}", flush=True)
    print(f"Mean {np.mean(gains):+.1f}, from {min(gains):+.1f} to {max(gains):+.1f}")


if __name__ == "__main__":
    main()
