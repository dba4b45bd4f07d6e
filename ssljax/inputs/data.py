"""The data that users build: rows, with their constructors and the work on the host."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Unpack

import jax
import numpy as np

from ssljax._base import checks, frames
from ssljax._base.pytree import pytree
from ssljax._base.types import ArrayLike, Column, Label, Marks, PyTree
from ssljax._linalg import arrays, matrix
from ssljax._linalg.matrix import as_matrix
from ssljax.core import placement
from ssljax.core.array_rows import ArrayRows, keeps_shapes
from ssljax.core.encoders import Block, ColumnNames
from ssljax.core.rows import Rows
from ssljax.core.source import Columns, Readable, Source
from ssljax.features.encoder import Reading
from ssljax.features.images import ImageSource
from ssljax.features.sentences import SentenceSource
from ssljax.inputs import building, leaks, raw
from ssljax.inputs.building import RowOptions, Supervision
from ssljax.inputs.precision import check_precision


@pytree
class Data(Rows):
    """Rows with soft targets and weights. Build it with one of the `from_` methods.

    Beside its fields, it has the properties and methods of `core.Rows`.

    Attributes:
        x: Features, `[n, d]`, or a tuple of views; after `from_arrays`, any pytree.
        targets: Class probabilities, `[n, K]`. A row of zeros is unlabeled.
        weight: Row weights, `[n]`, never rescaled. A row of weight 0 is absent.
        classes: The `K` labels, sorted.
        groups: The group of each row as a number below `n`, `[n]`, or `None`.
        graph: Nonnegative edge weights between rows, `[n, n]`, or `None`.
        is_target: Which rows are from the target domain, `[n]`, or `None`.
        layout: Where `shard` put the rows, or `None`.
        encoder: What made `x` of the user's rows, or `None`. Models keep it.
        raw: The texts or images themselves, for an encoder that is fine-tuned; or
            `None`. No model keeps them.
        votes: The sources' answers, or `None`. Its `matrix` is what `objectives` take.
        answered: With several labels a row, which rows are labeled, `[n]`; `targets`
            then holds each label's own probability. Otherwise `None`.
        other: Its `label` is the class of the rows that are of no other; or `None`.

    Examples:
        >>> data = Data.from_labels([[0], [1], [9]], ["low", None, "high"])
        >>> data.classes, data.labeled.tolist()
        (('high', 'low'), [True, False, True])
    """

    @classmethod
    def from_labels(
        cls,
        x: object,
        y: Column | None,
        *,
        labeled: ArrayLike | None = None,
        unlabeled: Marks = None,
        weight: ArrayLike | None = None,
        groups: Column | None = None,
        graph: object = None,
        classes: Sequence[Label] | None = None,
        votes: object = None,
        multilabel: bool | str = False,
        other: Label = None,
    ) -> "Data":
        """Build data from the rows' labels.

        Without `classes`, doubtful labels are read by these rules:

        - As text, `3.1` and `3.10`, or `7` and `007`, are two classes. Among whole
          numbers, `1.0` is `1`.
        - `NA` beside `EU`, and `-` beside `+`, are classes. `none`, `unknown` and the
          like are one if they are written like the others, and are neither rare nor
          what fills the open rows. Otherwise they are refused.
        - -1 is a class beside +1 alone, beside ±2, or beside 0, +1 and empty cells.
          Otherwise it is refused, as is -99, -100 or -999 if no other label is
          negative.
        - Inside a `labeled` mask, -1, `"nan"` and those words are classes.
        - Over 20 different fractions, an alphabet in both cases, and labels that
          plainly join several are refused.
        - A vote adds a class, unless it is a refusal or a sentence, is very rare, or
          comes from one source and was missed by the other annotators or by many
          labels.

        Args:
            x: Features in any form that `as_matrix` takes. A frame's column names are
                kept, and the model matches later frames by them.
            y: Strings or numbers, `[n]`. Spellings that differ only in case or spacing
                are one class. `None`, NaN, blank text and marks such as `"N/A"` are
                unlabeled. A label that could be either, such as -1 beside 0 and 1, is
                refused. With no label at all, the data cannot be fitted yet, but
                `suggest` takes it.
            labeled: A boolean mask, `[n]`. `y` is never read outside it.
            unlabeled: A further value that marks unlabeled rows, such as -1, or a list.
            weight: Nonnegative row weights, `[n]`; 1 by default.
            groups: The document or other group of each row, `[n]`. A row whose
                group is missing is alone in its own.
            graph: Nonnegative edge weights, `[n, n]`, dense or sparse.
            classes: All the classes, which stay as they are written here. These rows
                may lack labels of some, or of all.
            votes: A frame or a dict with a column of answers for each rule, annotator
                or language model; or for each row, a dict by source. An empty answer
                abstains, like one that names no class. `y` holds the true labels, and
                may be `None`. See :doc:`/labels`.
            multilabel: Each entry of `y` is a list of labels: `[]` if none applies, and
                `None` if the row is unlabeled. Pass a separator, such as `";"`, for
                texts that join labels. See :doc:`/labels`.
            other: A further class, which needs no label: that of the rows that belong
                to none of the others. See :doc:`/labels`.
        """
        given, x = x, as_matrix(x)
        check_precision(given)
        frames.check_aligned(
            x=given,
            y=y,
            labeled=labeled,
            weight=weight,
            groups=groups,
            graph=graph,
            votes=votes,
        )
        data = building.labeled_rows(
            "y",
            x,
            y,
            labeled=labeled,
            unlabeled=unlabeled,
            weight=weight,
            groups=groups,
            graph=graph,
            classes=classes,
            votes=votes,
            multilabel=multilabel,
            other=other,
        )
        leaks.check_frame(given, data, y)
        return cls._of(data, encoder=ColumnNames.of(given))

    @classmethod
    def from_arrays(
        cls,
        x: object,
        y: Column | None,
        *,
        is_target: ArrayLike | None = None,
        **keywords: Unpack[RowOptions],
    ) -> "Data":
        """Build data for a network, from arrays that keep their shapes and types.

        A learner that needs a matrix gets each row's numbers side by side.

        Args:
            x: An array `[n, ...]`, such as images or tokens, or any pytree of them. A
                memory-mapped one stays on disk, as in `from_source`.
            y: As in `from_labels`.
            is_target: A boolean mask, `[n]`, of the rows from a target domain.
            **keywords: Those of `from_labels`.

        Examples:
            >>> x = {"image": np.zeros((3, 8, 8), "uint8"), "tokens": [[4], [0], [7]]}
            >>> Data.from_arrays(x, ["a", None, "b"])
            Data(x=image uint8[n, 8, 8], tokens int32[n, 1], n=3, classes=('a', 'b'))
        """
        if any(isinstance(leaf, np.memmap) for leaf in arrays.leaves(x)):
            x = Source.of(Columns(x), None)
        if isinstance(x, Source):
            return cls.from_source(x, y, is_target=is_target, **keywords)
        frames.check_aligned(x=x, y=y, is_target=is_target, **keywords)
        x = checks.on_device(arrays.read(x))
        data = building.labeled_rows("y", jax.tree.leaves(x)[0], y, **keywords)
        data = building.with_domains(data, is_target)
        return cls._of(data, x=x, encoder=ArrayRows.of(x))

    @classmethod
    def from_source(
        cls,
        source: Readable,
        labels: Column | None,
        *,
        select: Callable[[PyTree], PyTree] | None = None,
        is_target: ArrayLike | None = None,
        **keywords: Unpack[RowOptions],
    ) -> "Data":
        """Build data from rows that stay where they are, and are read when needed.

        Networks read the batches that they draw. The naive Bayes learners, and `EM` and
        `SelfTraining` over them, go through it in blocks. Any other learner reads all
        of it into memory, and refuses over 2 GiB. See :doc:`/scale`.

        An item that still holds its label is refused. So is, when it is read, one with
        a NaN or another shape. After a network's fit, `fit.targets` labels the rows
        when it is first used. The network's checks, `VAT`'s radius and a checkpoint go
        by 768 of the rows. A temporary copy for naive Bayes takes 4 bytes for each
        dense entry, or about 17 for each sparse one, and lasts as long as the data.

        Args:
            source: Anything with `len` and `[i]`: a memmap, or a data set of Grain,
                Hugging Face or PyTorch. A row is an array, a pytree of arrays, or a
                SciPy sparse row, and all have one shape.
            labels: As `y` in `from_labels`.
            select: Maps `source[i]` to the row, as `lambda pair: pair[0]` does.
            is_target: As in `from_arrays`.
            **keywords: Those of `from_labels`.

        Examples:
            >>> source = [{"image": np.zeros((8, 8), "uint8"), "id": "x"}] * 3
            >>> Data.from_source(source, ["a", None, "b"], select=lambda r: r["image"])
            Data(x=uint8[n, 8, 8], n=3, classes=('a', 'b'))
        """
        frames.check_aligned(
            source=source, labels=labels, is_target=is_target, **keywords
        )
        x = Source.of(source, select)
        data = building.labeled_rows("labels", x, labels, **keywords)
        leaks.check_source(x, data)
        return cls._of(building.with_domains(data, is_target), encoder=x.encoder)

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str | None],
        labels: Column | None,
        *,
        sentences: SentenceSource = False,
        characters: bool | None = None,
        descriptions: Mapping[Label, str] | None = None,
        **keywords: Unpack[RowOptions],
    ) -> "Data":
        """Build data from raw texts. A model fitted on it takes raw texts too.

        Args:
            texts: One string a row, in any language. Missing ones count as empty.
            labels: As `y` in `from_labels`.
            sentences: Add the vectors of a pretrained encoder. `True` chooses one for
                the texts' language. Otherwise what `features.Sentences` takes, or one
                of those.
            characters: Count runs of characters beside words. By default they are for
                short texts, for those with many rare words, and for scripts without
                spaces.
            descriptions: A text about each class, or about some. With a sentence
                encoder, `Auto` takes these and the classes' names as evidence.
            **keywords: Those of `from_labels`.

        Examples:
            >>> data = Data.from_texts(["Rain!", "A goal", ""], ["sky", "sport", None])
            >>> data.feature_names[:3], data.blocks[0]
            (['a', 'goal', 'rain'], Block(kind='counts', name='text', start=0, stop=3))
        """
        reading = Reading(
            sentences=sentences, characters=characters, descriptions=descriptions
        )
        return cls._of(raw.from_texts(texts, labels, reading, **keywords))

    @classmethod
    def from_images(
        cls,
        images: object,
        labels: Column | None,
        *,
        encoder: ImageSource = True,
        is_target: ArrayLike | None = None,
        **keywords: Unpack[RowOptions],
    ) -> "Data":
        """Build data from a pretrained encoder's vectors of images.

        A model fitted on it takes images too. It needs the extra `images`.

        Pictures are turned upright, and transparent parts become white. A file that is
        missing or cut short is an error that names its row.

        Args:
            images: uint8 of shape `[n, height, width, 3]`; or a list of paths, of such
                arrays or of Pillow's images, in any sizes up to 64 million pixels.
            labels: As `y` in `from_labels`.
            encoder: `True` for `facebook/dinov2-small`. Otherwise a ViT or a DINOv2, by
                its name on the Hugging Face Hub or its folder.
            is_target: As in `from_arrays`.
            **keywords: Those of `from_labels`.
        """
        return cls._of(raw.from_images(images, labels, encoder, is_target, **keywords))

    @classmethod
    def from_table(
        cls,
        frame: object,
        label: Column | None,
        *,
        kinds: Mapping[str, str] | Mapping[int, str] | None = None,
        sentences: SentenceSource = False,
        encoder: ImageSource = True,
        characters: bool | None = None,
        descriptions: Mapping[Label, str] | None = None,
        **keywords: Unpack[RowOptions],
    ) -> "Data":
        """Build data from a raw table. A model fitted on it takes such tables too.

        Each column is read as numbers, categories, dates or text. Ids, constants, empty
        columns and those that give the labels away are left out.
        Print the data to see which was which.

        - A column is numbers if nine filled cells in ten are, or if over 20 different
          numbers stand among up to three words; likewise dates. Its other cells count
          as missing. Units such as `5 kg` need over 20 different cells, and are
          converted, with 1,000 MB in a GB.
        - A number becomes its distance from the median in standard deviations, damped
          past 5.
        - If over 100 of a column's categories occur only once, those get no feature.
        - An id is all different, and either one word, consecutive, zero-padded, very
          long or named like one.
        - Later, `12%` in a column without percent signs is 0.12 if its numbers stayed
          within 1, and 12 if they were like percentages. A bare number in a column of
          percentages is a fraction, and is refused if it lies far above them.
        - A later `4,500` or `03/11/2024` is read as in training, and is refused beside
          a cell that shows another notation. `CST` is America's, and `BST` Britain's.

        Args:
            frame: A pandas, polars or Arrow table, or a dict of columns.
            label: The name of the column of labels, or the labels themselves.
            kinds: Overrules how columns are read. It maps a name to `"number"`,
                `"decimal-comma"`, `"category"`, `"date"`, `"text"`, `"image"`,
                `"ignore"`, or a format of dates such as `"%m/%d/%Y"`.
            sentences: As in `from_texts`, like `characters` and `descriptions`. A row's
                text columns are joined into one text for the encoder.
            encoder: As in `from_images`, for the columns of the kind `"image"`.
            **keywords: Those of `from_labels`. `weight`, `groups` and `labeled` may
                name a column, and `votes` several. No source's column is a feature.

        Examples:
            >>> table = {"id": [7, 8, 9], "size": ["1.5", "", "9"], "y": ["a", "", "b"]}
            >>> Data.from_table(table, label="y")
            Data(x=(3, 2), classes=('a', 'b'))
              id    left out: it looks like an id
              size  number, with missing cells
        """
        reading = Reading(
            kinds=kinds,
            sentences=sentences,
            encoder=encoder,
            characters=characters,
            descriptions=descriptions,
        )
        return cls._of(raw.from_table(frame, label, reading, **keywords))

    @classmethod
    def from_targets(
        cls,
        x: object,
        targets: ArrayLike,
        *,
        classes: Sequence[Label] | None = None,
        weight: ArrayLike | None = None,
        groups: Column | None = None,
        graph: object = None,
        **supervision: Unpack[Supervision],
    ) -> "Data":
        """Build data from soft targets. The other arguments are as in `from_labels`.

        Args:
            targets: `[n, K]`. Each row sums to 1, or is all zero if unlabeled. With
                `multilabel`, each entry stands alone, and an unlabeled row is all NaN.
            classes: The label of each column; 0 to K - 1 by default. The classes are
                sorted, and the columns with them. A frame whose columns are named
                after the classes is matched by name.
        """
        given, x = x, as_matrix(x)
        check_precision(given)
        frames.check_aligned(
            x=given, targets=targets, weight=weight, groups=groups, graph=graph
        )
        classes, targets = building.read_soft_targets(
            targets, matrix.num_rows(x), classes
        )
        data = building.build_rows(
            "targets", x, targets, classes, weight, supervision, groups, graph
        )
        data = building.with_supervision(data, supervision, is_closed=True)
        return cls._of(data, encoder=ColumnNames.of(given))

    @classmethod
    def from_domains(
        cls,
        *,
        source: object,
        labels: Column,
        target: object,
        labeled: ArrayLike | None = None,
        unlabeled: Marks = None,
        weight: ArrayLike | None = None,
        kinds: Mapping[str, str] | Mapping[int, str] | None = None,
        sentences: SentenceSource = False,
        **supervision: Unpack[Supervision],
    ) -> "Data":
        """Build data from a labeled source domain and an unlabeled target domain.

        The source rows come first, and `is_target` marks the rest. `labels`, `labeled`
        and `unlabeled` describe the source rows, as in `from_labels`; `weight` and
        `votes` cover the rows of both domains.

        Texts are read as in `from_texts`. So are frames as in `from_table`, unless they
        hold nothing but numbers, `labels` names no column, and `kinds` is `None`.
        Arrays of more than two axes are read as in `from_arrays`.
        """
        is_asked = kinds is not None or sentences or isinstance(labels, str)
        if is_asked or raw.is_raw(source):
            reading = Reading(kinds=kinds, sentences=sentences)
            build = functools.partial(raw.from_domains, source, labels, target, reading)
        else:
            build = functools.partial(building.domain_rows, source, labels, target)
        return cls._of(
            build(labeled=labeled, unlabeled=unlabeled, weight=weight, **supervision)
        )

    @classmethod
    def _of(cls, rows: Rows, **changes: PyTree) -> "Data":
        return cls(**vars(rows) | changes)

    @property
    def blocks(self) -> tuple[Block, ...]:
        """Which columns of encoded texts or tables hold what; empty for a matrix."""
        return () if self.encoder is None else self.encoder.blocks

    @property
    def feature_names(self) -> list[str] | None:
        """A name for each column of `x`, unless it came as a bare matrix."""
        return None if self.encoder is None else self.encoder.feature_names()

    def take(self, rows: ArrayLike | slice) -> "Data":
        """The given rows, with their labels, weights, groups, domains and edges.

        The classes stay, even where no chosen row has one. It runs on the host: under
        tracing, give rows weight 0 instead.

        Args:
            rows: Row numbers, in any order and with any repeats; a boolean mask; or a
                slice.

        Examples:
            >>> data = Data.from_labels([[0], [1], [9]], ["low", None, "high"])
            >>> data.take([2, 1]).x.tolist(), data.take([2, 1]).labeled.tolist()
            ([[9.0], [1.0]], [True, False])
        """
        rows = self._row_numbers("take", rows)
        if not len(rows):
            raise ValueError("rows selects no row. Choose at least one.")
        return placement.taken(self, rows)

    def with_labels(self, rows: ArrayLike | slice, labels: Column) -> "Data":
        """Label some rows, on the host. The features are shared, not converted again.

        Args:
            rows: As in `take`, but each row at most once.
            labels: One for each of those rows. It replaces the row's label, and a
                missing one removes it. A new label joins the classes. With several
                labels a row, each is a list.

        Examples:
            >>> data = Data.from_labels([[0], [5], [9]], ["low", None, "high"])
            >>> data.with_labels([1], ["middle"]).classes
            ('high', 'low', 'middle')
        """
        return building.relabeled(self, self._row_numbers("with_labels", rows), labels)

    def _row_numbers(self, method: str, rows: ArrayLike | slice) -> np.ndarray:
        if self.layout is not None:
            raise ValueError(f"data is sharded. Call {method} first, and then shard.")
        if checks.is_traced((self, rows)):
            raise TypeError(
                f"{method} runs on the host. Under jit or vmap, use data.with_labeled "
                "or data.replace, which keep the shapes."
            )
        return checks.row_numbers("rows", rows, self.num_rows)

    def shard(self, mesh: jax.sharding.Mesh) -> "Data":
        """Spread the rows over all the devices of a mesh, where `fit` works on them.

        Rows of weight 0 pad each array, `fit.targets` too, to equal shares. Views are
        joined side by side. If the mesh spans several processes, all of them call
        this together, each with its own rows and the same classes. With `from_source`
        they all pass the same source and labels instead, and each reads its share.

        Examples:
            >>> data = Data.from_labels([[0], [1], [9]], ["low", None, "high"])
            >>> data.shard(jax.make_mesh((jax.device_count(),), ("rows",))).num_rows
            3
        """
        return placement.sharded(self, mesh)

    def __repr__(self) -> str:
        if keeps_shapes(self.encoder):
            return f"Data(x={self.encoder}, n={self.num_rows}, classes={self.classes})"
        shapes = [view.shape for view in matrix.views(self.x)]
        head = f"Data(x={', '.join(map(str, shapes))}, classes={self.classes})"
        return "\n  ".join([head, *(self.encoder.describe() if self.encoder else [])])
