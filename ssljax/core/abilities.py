"""What a learner declares about its `train`, and all that `fit` goes by."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Protocol, Self

from ssljax._base.pytree import is_declared_with


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abilities:
    """What a learner's own code can do. The defaults are right for any learner.

    A wrapper describes itself alone: `abilities_of` joins that with its bases'.

    Attributes:
        uses_unlabeled: It learns from the rows that have no label.
        uses_votes: It learns from `data.votes`, and so needs no label.
        takes_multilabel: It takes data with several labels a row.
        uses_views: It takes a tuple of views as it is, not joined side by side.
        takes_arrays: It takes the rows of `Data.from_arrays` unflattened.
        can_shard: It takes sharded rows, and only sums cross the devices.
        can_stream: It takes a source in blocks: of `x` it uses only `@`, `.T @`, `sum`
            and `map_entries`.
        needs_host: Its `fit` does more than `train` can, so `compare` calls that.
        is_costly: One fit may take minutes, so a wrapper makes few, and none on folds.
        reads_graph: It goes by `data.graph`, which its model will not know.
        ignores_units: A column's unit hardly matters, which `check_learner` tests.
        may_pad: A row of weight 0 changes nothing, and each result with an entry per
            row is declared `per_row`. Data of similar sizes then shares a program.
        may_narrow: A column that no row uses changes nothing, and the model has
            `widened`. Wide sparse data is then fitted on the columns in use.
        passes: Roughly how often it reads the rows itself. A small fit is compiled
            quickly, and a large or unknown one is optimized.
        refits: Roughly how often it fits each of its bases.
    """

    uses_unlabeled: bool = False
    uses_votes: bool = False
    takes_multilabel: bool = False
    uses_views: bool = False
    takes_arrays: bool = False
    can_shard: bool = False
    can_stream: bool = False
    needs_host: bool = False
    is_costly: bool = False
    reads_graph: bool = False
    ignores_units: bool = False
    may_pad: bool = False
    may_narrow: bool = False
    passes: float = math.inf
    refits: int = 1

    def around(self, base: "Abilities") -> Self:
        """Those of this wrapper together with a base."""
        return dataclasses.replace(
            self,
            uses_unlabeled=self.uses_unlabeled or base.uses_unlabeled,
            uses_views=self.uses_views or base.uses_views,
            takes_arrays=self.takes_arrays and base.takes_arrays,
            can_shard=self.can_shard and base.can_shard,
            can_stream=self.can_stream and base.can_stream,
            is_costly=self.is_costly or base.is_costly,
            reads_graph=self.reads_graph or base.reads_graph,
            ignores_units=self.ignores_units and base.ignores_units,
            may_pad=self.may_pad and base.may_pad,
            may_narrow=self.may_narrow and base.may_narrow,
            passes=self.passes + self.refits * base.passes,
        )


def usual_steps(max_steps: int) -> int:
    """For `passes` or `refits`: most loops end well before their limit."""
    return min(max(max_steps, 1), 30)


class Declares(Protocol):
    """A learner, as far as its abilities go."""

    @property
    def abilities(self) -> Abilities: ...

    def bases(self) -> Sequence["Declares"]: ...


def abilities_of(learner: Declares) -> Abilities:
    """What a learner can do, given what the learners inside it can.

    Examples:
        >>> from ssljax import EM, KNN, NaiveBayes
        >>> [abilities_of(EM(base)).can_shard for base in (NaiveBayes(), KNN())]
        [True, False]
    """
    abilities = learner.abilities
    if not is_declared_with(type(learner), "abilities", "train"):
        # The shortcuts that suit a parent's `train` may change what a new one gives.
        abilities = dataclasses.replace(
            abilities,
            can_stream=False,
            may_pad=False,
            may_narrow=False,
            passes=math.inf,
        )
    if not is_declared_with(type(learner), "abilities", "fit"):
        abilities = dataclasses.replace(abilities, needs_host=True)
    for base in learner.bases():
        abilities = abilities.around(abilities_of(base))
    return abilities
