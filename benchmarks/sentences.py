"""`Sentences` beside sentence-transformers, which must be installed."""

import datasets
import measure
from sentence_transformers import SentenceTransformer

from ssljax.features import Sentences


def main():
    folder = datasets.parser(__doc__).parse_args().data
    measure.print_environment()
    ours = Sentences()
    peer = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    peer.max_seq_length = ours.max_tokens
    long = datasets.newsgroups_text(folder)[0][0][:200]
    cosines = (ours(long) * datasets.minilm(folder)[0][:200]).sum(1)
    print(f"Cosine to minilm.npz: mean {cosines.mean():.4f}, least {cosines.min():.4f}")
    short = datasets.raw_frame(datasets.raw_files(folder)["banking77"], 1000)[
        "text"
    ].tolist()
    for name, texts in ("short", short), ("long", long):
        _, times = measure.race(
            {"ours": lambda t=texts: ours(t), "peer": lambda t=texts: peer.encode(t)},
            repeats=2,
        )
        rates = {who: len(texts) / seconds for who, seconds in times.items()}
        print(
            f"{name} texts a second: {rates['ours']:.0f}, against {rates['peer']:.0f}"
        )


if __name__ == "__main__":
    main()
