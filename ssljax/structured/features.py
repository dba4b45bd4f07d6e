"""The features of a tagger or a parser: templates, and the attributes they read."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ssljax._base import checks
from ssljax._base.pytree import Record
from ssljax.embeddings.vectors import WordVectors
from ssljax.structured.attributes import BUILT_IN, normal_form
from ssljax.structured.hashing import hash_attributes, hash_values
from ssljax.structured.lengths import distinct, flatten, lengths_of
from ssljax.structured.lexicons import Lexicon
from ssljax.structured.sentences import Tokens
from ssljax.structured.templates import Template, hash_templates, parse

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
    functions: Mapping[str, Callable[[str], Any]] = dataclasses.field(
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
        texts = dict.fromkeys(parse(text).text for text in given)
        vars(self)["templates"] = tuple(texts)
        if repeated := {name for name in self._names if self._names.count(name) > 1}:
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
        self, *templates: str, **attributes: Mapping[str, Any] | Callable[[str], Any]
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
        if self._is_for_arcs:
            forms = ["{0}[h] {0}[d] direction", *self._with_tags]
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
        forms = ["{0}[h] {0}[d] direction"] if self._is_for_arcs else ["{0}[0]"]
        return self._with(Lexicon.of_signs(name, vectors), forms)

    def __repr__(self) -> str:
        return f"Features({len(self.templates)} templates)"

    def _with(self, lexicon: Lexicon, forms: Sequence[str]) -> Self:
        added = (form.format(name) for name in lexicon.names for form in forms)
        return self.replace(
            templates=(*self.templates, *added), lexicons=(*self.lexicons, lexicon)
        )

    @property
    def _with_tags(self) -> list[str]:
        forms = ["{0}[h] tag[d] direction", "tag[h] {0}[d] direction"]
        return forms if self._reads_tags else []

    @property
    def _parsed(self) -> list[Template]:
        """Those with `tag[between]` come last."""
        parsed = map(parse, self.templates)
        return sorted(parsed, key=lambda template: template.counts_tags)

    @property
    def _names(self) -> list[str]:
        tables = flatten(lexicon.names for lexicon in self.lexicons)
        return ["tag", *BUILT_IN, *tables, *self.functions]

    @property
    def _used(self) -> set[str]:
        return {term.attribute for each in self._parsed for term in each.terms}

    @property
    def _is_for_arcs(self) -> bool:
        return any(each.anchors - {""} for each in self._parsed)

    @property
    def _reads_tags(self) -> bool:
        return "tag" in self._used or self._parsed[-1].counts_tags

    def _check_attributes(self) -> None:
        if unknown := sorted(self._used - {*self._names}):
            name = unknown[0]
            raise ValueError(
                f"A template reads the unknown attribute {name!r}. Give it with "
                f"features.add({name}=...), or for a saved model with "
                f"ssljax.load(path, attributes={{{name!r}: function}})."
            )

    def _check_all_read(self) -> None:
        tables = (lexicon.names for lexicon in self.lexicons)
        for names in (*tables, *zip(self.functions)):
            if self._used.isdisjoint(names):
                name, place = names[0], "d" if self._is_for_arcs else 0
                raise ValueError(
                    f"No template reads the attribute {name!r}. Add one, as in "
                    f'features.add("{name}[{place}]").'
                )

    def _hash(
        self, tokens: Tokens, tags: Any, anchors: Sequence[str]
    ) -> list[np.ndarray]:
        """`hash_templates` of these sentences. Each distinct word is examined once."""
        self._check_attributes()
        words, places = distinct(flatten(tokens))
        words = list(map(normal_form, words))
        look_up = functools.cache(lambda lexicon: lexicon.look_up(words))

        def attribute(name: str) -> np.ndarray:
            if name == "tag":
                names, rows = distinct(flatten(tags))
                return hash_values(names)[rows]
            for lexicon in self.lexicons:
                if name in lexicon.names:
                    return look_up(lexicon)[places, lexicon.names.index(name)]
            if name in self.functions:
                return hash_attributes(map(self.functions[name], words))[places]
            return hash_values(map(BUILT_IN[name], words))[places]

        return hash_templates(self._parsed, anchors, attribute, lengths_of(tokens))
