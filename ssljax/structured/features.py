"""The features of a tagger or a parser: templates, and their hashing on the host."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.pytree import Record
from ssljax.embeddings.vectors import WordVectors
from ssljax.structured.attributes import BUILT_IN, Lexicon, hash_attributes, hash_values
from ssljax.structured.sentences import (
    Labels,
    Tokens,
    distinct,
    distinct_words,
    flat_labels,
    flatten,
    lengths_of,
    starts_of,
)

Bits = TypeVar("Bits", np.ndarray, jax.Array)

_ARC_TERMS = "direction", "distance", "tag[between]"
_WORD_TERM = re.compile(r"(\w+)\[(?:([hd])([+-]\d{1,3})?|([+-]?\d{1,3}))\]")
_BEFORE, _AFTER = np.uint32(1), np.uint32(2)  # The attributes of no word.
_ODD = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)

_TAGGING = (
    "bias",
    "word[0]",
    *(f"lower[{offset}]" for offset in range(-2, 3)),
    *(f"shape[{offset}]" for offset in range(-1, 2)),
    *(f"prefix{size}[0]" for size in range(1, 4)),
    *(f"suffix{size}[0]" for size in range(1, 5)),
    "suffix3[-1]",
    "suffix3[1]",
    "lower[-1] lower[0]",
    "lower[0] lower[1]",
)
_PARSING = (
    "tag[h] distance",
    "tag[d] distance",
    "lower[h] tag[h] direction",
    "lower[d] tag[d] distance",
    "tag[h] tag[d] direction",
    "tag[h] tag[d] distance",
    "lower[h] tag[d] direction",
    "tag[h] lower[d] direction",
    "lower[h] tag[h] tag[d] distance",
    "tag[h] lower[d] tag[d] distance",
    "lower[h] lower[d] direction",
    "suffix2[h] tag[h] tag[d] direction",
    "tag[h] suffix2[d] tag[d] direction",
    *(
        f"tag[h] tag[d] tag[{end}{step}] distance"
        for end in "hd"
        for step in ("-1", "+1")
    ),
    *(f"tag[h] tag[d] lower[{end}-1] direction" for end in "hd"),
    *(f"tag[h] tag[d] tag[{end}-1] tag[{end}-2] direction" for end in "hd"),
    *(
        f"tag[h] tag[h{one}] tag[d] tag[d{other}] direction"
        for one in ("-1", "+1")
        for other in ("-1", "+1")
    ),
    "tag[h] tag[d] tag[between] direction",
)


class Term(NamedTuple):
    """An attribute of the word at `offset` from the `anchor`: "h", "d" or ""."""

    attribute: str
    anchor: str
    offset: int


class Template(NamedTuple):
    """A conjunction of attributes of words, and of `_ARC_TERMS`."""

    text: str
    terms: tuple[Term, ...]
    arc_terms: frozenset[str]

    @property
    def counts_tags(self) -> bool:
        """Whether it gives a feature for each tag within an arc."""
        return "tag[between]" in self.arc_terms

    @property
    def anchors(self) -> set[str]:
        """What its terms count from. Those of an arc count from both its ends."""
        return {term.anchor for term in self.terms} | {*"hd" * bool(self.arc_terms)}


@functools.lru_cache(4096)
def _parse(text: str) -> Template:
    """Read a template such as `"lower[-1]"` or `"tag[h] tag[d+1] distance"`."""
    terms, parts = [], text.split()
    for part in parts:
        if match := _WORD_TERM.fullmatch(part):
            name, anchor, shift, offset = match.groups()
            terms.append(Term(name, anchor or "", int(shift or offset or 0)))
        elif part not in (*_ARC_TERMS, "bias"):
            raise ValueError(
                f"The template {text!r:.80} has the term {part!r:.40}. Write terms "
                "such as suffix3[0] or lower[-1] for a tagger, and tag[h], lower[d+1], "
                f"{', '.join(_ARC_TERMS)} for a parser, with spaces between them."
            )
    if not parts:
        raise ValueError('A template is empty. The constant feature is "bias".')
    return Template(" ".join(parts), tuple(terms), frozenset(parts) & {*_ARC_TERMS})


@dataclasses.dataclass(frozen=True, repr=False)
class Features(Record):
    """Templates, each of which gives a word or an arc one hashed feature.

    A template is terms with spaces between them, and its feature is their conjunction.
    A tagger's term is an attribute of the word at an offset: `"lower[-1] suffix3[0]"`.
    A parser's counts from the head or the dependent: `"tag[h] lower[d+1] distance"`.

    The attributes are `word`, `lower`, `shape`, `prefix1` to `prefix6`, `suffix1` to
    `suffix6`, and those that you `add`. A parser also has `tag`, and the terms
    `direction`, `distance` (with its direction) and `tag[between]`, which gives a
    feature for each tag: whether none, one or more words within the arc have it.
    Arcs from the root share no feature with others. `"bias"` is the constant feature.

    Attributes:
        templates: The templates.
        lexicons: The added attributes that are tables, and so are saved with a model.
        functions: Those that are code, by name. `ssljax.load` needs them again.

    Examples:
        >>> features = Features(["lower[0]"]).add("size[0] size[1]", size=len)
        >>> features.templates
        ('lower[0]', 'size[0] size[1]')
    """

    stored_as = "templates"
    not_stored = ("functions",)

    templates: Sequence[str]
    _: dataclasses.KW_ONLY
    lexicons: tuple[Lexicon, ...] = ()
    functions: Mapping[str, Callable[[str], object]] = dataclasses.field(
        default_factory=dict, hash=False
    )

    def __post_init__(self) -> None:
        given = self.templates
        is_list = isinstance(given, list | tuple) and len(given) > 0
        if not is_list or not all(isinstance(text, str) for text in given):
            raise TypeError(
                'templates must be a list of one or more strings, like ["lower[0]"]; '
                f"got {given!r:.60}."
            )
        texts = dict.fromkeys(_parse(text).text for text in given)
        vars(self)["templates"] = tuple(texts)
        names = _attribute_names(self)
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(
                f"There is already an attribute {min(repeated)!r}. Choose another name."
            )

    @classmethod
    def for_tagging(cls) -> Self:
        """The default of `Tagger`: words, shapes and affixes, of five words."""
        return cls(_TAGGING)

    @classmethod
    def for_parsing(cls) -> Self:
        """The default of `Parser`, after McDonald, Crammer and Pereira (2005)."""
        return cls(_PARSING)

    def add(
        self,
        *templates: str,
        **attributes: Mapping[str, object] | Callable[[str], object],
    ) -> Self:
        """These features and more.

        Args:
            *templates: Further templates.
            **attributes: For templates to name. Each is a dict from word to value, in
                which a missing word is tried in lower case, or a function of a word.
                Values are told apart by their `str`, and sets by their members.
        """
        lexicons, functions = list(self.lexicons), dict(self.functions)
        for name, source in attributes.items():
            if isinstance(source, Mapping):
                lexicons.append(Lexicon.of_mapping(name, source))
            elif callable(source):
                functions[name] = source
            else:
                raise TypeError(
                    f"{name} must be a dict from word to value, or a function of a "
                    f"word; got {type(source).__name__}."
                )
        return self.replace(
            templates=(*self.templates, *templates),
            lexicons=tuple(lexicons),
            functions=functions,
        )

    def add_clusters(
        self,
        vectors: WordVectors,
        sizes: Sequence[int] = (32, 128, 512),
        *,
        name: str = "cluster",
    ) -> Self:
        """Cluster word vectors by k-means, and add the attributes and their templates.

        Args:
            vectors: From `ssljax.embeddings`.
            sizes: The number of clusters in each clustering.
            name: With a size, it names an attribute, such as `cluster32`.
        """
        sizes = [checks.integer("sizes", n, at_least=2) for n in np.ravel(sizes)]
        if not sizes:
            raise ValueError("sizes is empty. Pass one or more numbers of clusters.")
        forms = ["{0}[-1]", "{0}[0]", "{0}[1]"]
        if is_for_arcs(self):
            forms = ["{0}[h] {0}[d] direction"]
            if reads_tags(self):
                forms += ["{0}[h] tag[d] direction", "tag[h] {0}[d] direction"]
        return self._with(Lexicon.of_clusters(name, vectors, sizes), forms)

    def add_vectors(self, vectors: WordVectors, *, name: str = "vector") -> Self:
        """Add each dimension of word vectors as an attribute, with its templates.

        A dimension's value is high, low or neither, as in Guo et al. (2014), Revisiting
        embedding features for simple semi-supervised learning. Time grows with the
        number of dimensions, so prefer `add_clusters` for long vectors.

        Args:
            vectors: From `ssljax.embeddings`.
            name: With a dimension, it names an attribute, such as `vector0`.
        """
        forms = ["{0}[h] {0}[d] direction"] if is_for_arcs(self) else ["{0}[0]"]
        return self._with(Lexicon.of_signs(name, vectors), forms)

    def __repr__(self) -> str:
        return f"Features({len(self.templates)} templates)"

    def _with(self, lexicon: Lexicon, forms: Sequence[str]) -> Self:
        added = (form.format(name) for name in lexicon.names for form in forms)
        return self.replace(
            templates=(*self.templates, *added), lexicons=(*self.lexicons, lexicon)
        )


def parsed(features: Features) -> list[Template]:
    """The templates in the order of their hashes: those with `tag[between]` last."""
    return sorted(map(_parse, features.templates), key=lambda each: each.counts_tags)


def is_for_arcs(features: Features) -> bool:
    """Whether any template is a parser's."""
    return any(each.anchors - {""} for each in parsed(features))


def counts_tags(features: Features) -> bool:
    """Whether any template has `tag[between]`."""
    return any(each.counts_tags for each in parsed(features))


def reads_tags(features: Features) -> bool:
    """Whether the words must have tags."""
    return "tag" in _attributes_read(features) or counts_tags(features)


def check_attributes(features: Features) -> None:
    """Refuse an attribute that is read but not given, or given but never read."""
    _check_all_given(features)
    read, tables = _attributes_read(features), (t.names for t in features.lexicons)
    for names in (*tables, *zip(features.functions)):
        if read.isdisjoint(names):
            name, place = names[0], "d" if is_for_arcs(features) else 0
            raise ValueError(
                f"No template reads the attribute {name!r}. Add one, as in "
                f'features.add("{name}[{place}]").'
            )


def mix(bits: Bits) -> Bits:
    """Scramble an array of uint32, one to one. Saved models depend on every bit."""
    bits = bits * _ODD[0]
    return (bits ^ (bits >> 15)) * _ODD[1]


def hash_features(
    features: Features, tokens: Tokens, tags: Labels[str], anchors: Sequence[str]
) -> list[np.ndarray]:
    """For each anchor, the hash of each template's terms at each word, `[N, T]`.

    A result covers the terms that count from its anchor. No term looks past the ends
    of its sentence, and each distinct word is examined once.
    """
    _check_all_given(features)
    templates, lengths = parsed(features), lengths_of(tokens)
    words, places = distinct_words(tokens)
    before = np.arange(len(places)) - np.repeat(starts_of(lengths), lengths)
    after = np.repeat(lengths, lengths) - before - 1
    look_up = functools.cache(lambda lexicon: lexicon.look_up(words))

    @functools.cache
    def attribute(name: str) -> np.ndarray:
        if name == "tag":
            names, rows = distinct(flat_labels(tags, tokens))
            return hash_values(names)[rows]
        for lexicon in features.lexicons:
            if name in lexicon.names:
                return look_up(lexicon)[places, lexicon.names.index(name)]
        if name in features.functions:
            return hash_attributes(map(features.functions[name], words))[places]
        return hash_values(map(BUILT_IN[name], words))[places]

    @functools.cache
    def shifted(name: str, offset: int) -> np.ndarray:
        values = np.roll(attribute(name), -offset)
        if offset < 0:
            return np.where(before < -offset, _BEFORE, values)
        return np.where(after < offset, _AFTER, values)

    results = []
    for anchor in anchors:
        hashes = np.empty((len(templates), len(places)), np.uint32)
        for row, template in zip(hashes, templates, strict=True):
            row[:] = hash_values([anchor + template.text])
            for term in template.terms:
                if term.anchor == anchor:
                    row[:] = mix(row ^ shifted(term.attribute, term.offset))
        results.append(hashes.T)
    return results


def _attribute_names(features: Features) -> list[str]:
    tables = flatten(lexicon.names for lexicon in features.lexicons)
    return ["tag", *BUILT_IN, *tables, *features.functions]


def _attributes_read(features: Features) -> set[str]:
    return {term.attribute for each in parsed(features) for term in each.terms}


def _check_all_given(features: Features) -> None:
    if unknown := _attributes_read(features) - {*_attribute_names(features)}:
        name = min(unknown)
        raise ValueError(
            f"A template reads the unknown attribute {name!r}. Give it with "
            f"features.add({name}=...), or for a saved model with "
            f"ssljax.load(path, attributes={{{name!r}: function}})."
        )
