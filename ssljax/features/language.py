"""Whether texts need a multilingual encoder."""

import functools
from collections.abc import Callable, Sequence

from ssljax.pretrained.hub import needing

_SAMPLE = 400
# Short texts are joined until they tell their language, and long ones are cut.
_FEWEST_CHARACTERS, _MOST_CHARACTERS = 40, 500
_SURE = 0.5
# An English encoder fails on the other texts, and a multilingual one only loses a
# little on English ones. So a minority decides.
_MOST_FOREIGN = 0.2


def are_english(texts: Sequence[str]) -> bool:
    """Whether few of the texts are clearly in another language.

    Examples:
        >>> are_english(["Where is my parcel?"]), are_english(["Wo bleibt mein Paket?"])
        (True, False)
    """
    distinct, passages = list(dict.fromkeys(texts)), [""]
    for text in distinct[:: len(distinct) // _SAMPLE + 1]:
        if len(passages[-1]) >= _FEWEST_CHARACTERS:
            passages.append("")
        passages[-1] += text[:_MOST_CHARACTERS].encode(errors="replace").decode() + " "
    rankings = [dict(_identifier()(passage)) for passage in passages]
    english = sum(ranking["en"] > _SURE for ranking in rankings)
    foreign = sum(map(_is_foreign, rankings))
    return foreign <= _MOST_FOREIGN * (english + foreign)


def _is_foreign(ranking: dict[str, float]) -> bool:
    """Kindred languages split their share, as the Chinese ones do. "zxx" is none."""
    best = sorted((p for name, p in ranking.items() if name not in ("en", "zxx")))[-3:]
    return sum(best) > _SURE


@functools.cache
def _identifier() -> Callable[[str], list[tuple[str, float]]]:
    with needing("sentences"):
        from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True).rank
