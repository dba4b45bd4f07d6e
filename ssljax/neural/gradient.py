"""A learner made of the user's own network, trained by optax."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Rate, Real
from ssljax._base.types import Count, FilePath, PyTree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax._runtime.convolutions import with_fast_convolutions
from ssljax.core.abilities import Abilities
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.fit import Fit, Status
from ssljax.core.loop import Rounds, Step, before_any_step
from ssljax.core.minimize import (
    Optimizer,
    build_optimizer,
    check_optimizer,
    real_parameters,
)
from ssljax.core.model import Model
from ssljax.core.placement import loaded, taken
from ssljax.core.rows import Rows
from ssljax.neural import modules
from ssljax.neural.batches import Drawn, key_of_update
from ssljax.neural.fine_tuning import FineTuning
from ssljax.neural.network import GradientModel, blank_row
from ssljax.neural.outcome import (
    Judge,
    invalid_unless,
    warms_up_in_time,
    with_predictions,
)
from ssljax.neural.passes import Descent, Passes
from ssljax.neural.probe import probe
from ssljax.neural.regimen import Regimen
from ssljax.neural.stepwise import Stepwise
from ssljax.objectives.bregman import Psi, psi_cross_entropy, xlogx
from ssljax.objectives.weighted import weighted_log_loss


@pytree
class Gradient(Stepwise):
    r"""Train any differentiable classifier on weighted rows with soft targets.

    .. math::
        \min_\theta\ \frac{\sum_i \beta_i H_\psi(t_i \| \mathrm{softmax}\,
        f_\theta(x_i))}{\sum_i \beta_i}

    Both sums run over the labeled rows. The loss is a mean, so one learning rate suits
    any number of rows and any scale of weights. Inside a wrapper such as `EM`, each
    round continues from the parameters of the round before.

    A fit ends as `NONFINITE` if its loss overflows, or ends at over twice both the
    starting loss and that of a uniform guess.

    For a module of Flax or Equinox, use `from_module`. `fit` refuses a network that
    returns probabilities, whose prediction depends on the rest of its batch, or that
    learns nothing. A plain function that takes only the whole matrix, as over a graph
    of its rows, is given just that.

    On its own it skips the unlabeled rows, and so compiles anew when the number of
    labels passes a power of two. `pickle` takes it if your functions are defined at the
    top of a module; lambdas, schedules and built optimizers need `cloudpickle`.

    Attributes:
        init: `init(key, x)` returns the parameters; `x` is a batch of one dense row of
            zeros. This is the convention of Flax and Haiku.
        apply: `apply(params, x)` returns logits, `[rows, K]`, or a pair of logits and
            features, which `DANN` and `CORAL` align. Sparse rows stay sparse: they
            offer `x @ w`, `x.shape` and `x.todense()`.
        stateful: For dropout and batch normalization. `init` then returns `(params,
            state)`, and `apply(params, state, x, key=, training=)` returns `(logits,
            state)`. Unless training, the key is `None`.
        start: What `init` would return, to start from in its place, as for a trained
            network. `init` may then be `None`.
        optimizer: An optax optimizer, or a factory such as `optax.adam`.
        learning_rate: A number or a schedule for a factory, as in `minimize`.
        psi: The ψ of `objectives.psi_cross_entropy`. `xlogx` gives the log loss.
        loss: Replaces the cross-entropy: `loss(logits, targets)` returns one value for
            each row, as `optax.softmax_cross_entropy` does.
        batch_size: Labeled rows in each update, or `None` for all of them.
        max_steps: The most passes over the labeled rows.
        tol: The stopping rule of `minimize`. Minibatches, and a stateful network,
            run every pass.
        differentiable: Let `jax.grad` pass through the updates.
        progress: Show a progress bar. With `None`, a long fit of an encoder shows one
            in a terminal or a notebook.

    Examples:
        >>> def init(key, x):
        ...     return jnp.zeros((x.shape[1], 2))
        >>> data = Data.from_labels([[1, 0], [0, 1]], ["left", "right"])
        >>> fit = Gradient(init, lambda w, x: x @ w).fit(data)
        >>> fit.model.predict([[3, 1]]).tolist()
        ['left']
    """

    init: Callable[[jax.Array, Features], PyTree] | FineTuning | None = static()
    apply: Callable[..., PyTree] = static()
    _: dataclasses.KW_ONLY
    optimizer: Optimizer = settings.setting(optax.adam, check_optimizer, is_static=True)
    learning_rate: Rate | None = settings.real(None, above=0, or_schedule=True)
    psi: Psi = static(default=xlogx)
    loss: Callable[[jax.Array, jax.Array], jax.Array] | None = static(default=None)
    batch_size: int | None = settings.integer(None)
    max_steps: int = settings.integer(200, at_least=0)
    tol: Real = settings.real(1e-5, at_least=0)
    differentiable: bool = settings.flag(False)
    progress: bool | None = settings.choice(False, True, None)
    stateful: bool = settings.flag(False)
    start: PyTree = dataclasses.field(default=None, repr=False)
    # How many places the labeled rows need, if the host has counted them.
    _room: int | None = dataclasses.field(
        default=None, init=False, repr=False, metadata={"static": True}
    )

    _LENGTH = "max_steps"

    @classmethod
    def from_module(
        cls, module: object, *, variables: PyTree = None, **options: Any
    ) -> Self:
        """Train a module of Flax NNX, Flax Linen or Equinox, which is left unchanged.

        The module is called on a batch, or in Equinox on each row. Dropout gets keys,
        batch statistics are carried along, and the mode is set: by the library's own
        switch, and by any argument called `train`, `training`, `is_training`,
        `deterministic`, `use_running_average` or `inference`.

        An argument `rngs` (NNX) or `key` (Equinox) gets fresh keys. Batch statistics
        never see padding or a row of weight 0. `model.module` is the trained module in
        evaluation mode, paired with any Equinox state; for Linen, its variables.

        Args:
            module: One of NNX or Equinox starts from the weights that it holds. For new
                weights from each fit's key, as Linen gets, pass a function from a key
                to the module. One of Equinox may be paired with its state.
            variables: For Linen, the variables to start from.
            **options: The other settings of `Gradient`.
        """
        init, apply, start = modules.adapt(module, variables)
        return cls(init, apply, stateful=True, start=start, **options)

    @classmethod
    def from_pretrained(
        cls,
        name: FilePath,
        *,
        layers: int | None = None,
        prompt: str | None = None,
        max_tokens: int | None = None,
        revision: str = "",
        **options: Any,
    ) -> Self:
        """Fine-tune an encoder on `Data.from_texts` or `Data.from_images`.

        A linear head starts at the means of the classes. A `learning_rate` that is a
        number rises for a tenth of the run, and then falls. The model takes raw texts
        or images, and is saved with all its weights. See :doc:`/pretrained`.

        Later texts are also cut at the longest one in training, rounded up to a power
        of two, and 128 tokens at least. Left without `augment`, `FixMatch` and
        `MeanTeacher` drop tokens of texts, and flip, warp and cut out images.

        Args:
            name: On the Hugging Face Hub, or a folder, of a BERT, RoBERTa, XLM-R,
                MPNet, ViT or DINOv2 with safetensors.
            layers: How many of the top ones to train; all by default. The vectors of
                the tokens stay, or those that no label has would be left behind.
            prompt: As in `features.Sentences`.
            max_tokens: A longer text is cut; by default at the model's window.
            revision: A commit, tag or branch on the hub.
            **options: The other settings of `Gradient`. By default it makes 4 passes in
                batches of 16, at a rate of 1e-4, or less for a wide model or images. A
                pass over few labels repeats them, up to 10 updates.
        """
        tuning = FineTuning.of(name, revision, prompt, max_tokens)
        defaults = dict(tuning.own_defaults)
        if not callable(options.get("optimizer", optax.adam)):
            del defaults["learning_rate"]  # It is built with its own.
        options, start = {**defaults, **options}, tuning.start(layers)
        return cls(tuning, tuning.classifier, stateful=True, start=start, **options)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._regimen.is_pretrained and self.differentiable:
            raise ValueError("A pretrained encoder's updates are not differentiable.")
        optional = {"loss": True, "init": self.start is not None}
        for name in ("init", "apply", "psi", "loss"):
            function = getattr(self, name)
            if isinstance(function, FineTuning):
                continue
            if not callable(function) and not (function is None and optional.get(name)):
                raise TypeError(f"{name} must be a function, got {function!r}.")
        if self.loss is not None and not self._is_log_loss:
            raise ValueError("psi and loss each set the loss. Pass one of them.")
        build_optimizer(self.optimizer, None if self.learning_rate is None else 1.0)

    @property
    def abilities(self) -> Abilities:
        is_costly = self._regimen.is_pretrained
        return Abilities(takes_arrays=True, can_shard=True, is_costly=is_costly)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        exempt = {
            "renamed_classes": "A random start treats the classes differently.",
            "unused_columns": "The network decides which widths it takes.",
        }
        if self._regimen.is_pretrained:
            exempt["extreme_absent_row"] = "Tokens and pixels have a fixed range."
        if self.stateful and self.batch_size is None:
            reason = "Traced labels cannot be counted, so one batch repeats its rows."
            exempt |= dict.fromkeys(["jit", "vmap", "bad_lane"], reason)
        return exempt

    @property
    def _is_log_loss(self) -> bool:
        return getattr(self.psi, "func", None) is xlogx.func

    @property
    def _regimen(self) -> Regimen:
        return self.init if isinstance(self.init, Regimen) else Regimen()

    def _reading(self, data: Rows) -> Rows:
        return self._regimen.reading(data)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from self._probe(data)
        yield from warms_up_in_time(self.learning_rate, self._updates(data))

    def _probe(
        self, data: Rows, *, aligns_features: bool = False
    ) -> Iterator[Requirement]:
        if not self._regimen.is_pretrained:
            network = self._untrained(data, jax.random.key(0))
            yield from probe(network, data, aligns_features=aligns_features)

    def _updates(self, data: Rows) -> Count:
        count = (data.labeled & (data.weight > 0)).sum()
        batches = 1 if self.batch_size is None else -(-count // self.batch_size)
        return self.max_steps * batches * self._regimen.turns(batches)

    def _solver(self, updates: Count) -> optax.GradientTransformationExtraArgs:
        rate = self._regimen.scheduled(self.learning_rate, updates)
        return build_optimizer(self.optimizer, rate)

    def retrain(
        self, data: Rows, key: jax.Array, previous: Model
    ) -> Fit[GradientModel]:
        learner = self._planned_for(self._regimen.passes_in_a_refit or self.max_steps)
        rounds = learner.rounds(data, key, self._resumed(data, key, previous))
        loop = learner._run(rounds, before_any_step(rounds.init(), learner.max_steps))
        return self._result(data, loop)[0]

    def rounds(
        self, data: Rows, key: jax.Array, start: GradientModel | None = None
    ) -> Rounds[Descent, GradientModel]:
        """A step is a pass over the labeled rows, or one update on a given batch."""
        network = self._untrained(data, key) if start is None else start
        passes = Passes(data, network, self._total, self._room)
        solver = self._solver(self._updates(data))
        if self.batch_size is None and not self.stateful:
            steps = passes.all_at_once(self.optimizer, self.learning_rate, self.tol)
        else:
            plan = jax.random.split(key)[1], self.batch_size, self._regimen
            steps = passes.in_batches(solver, *plan, differentiable=self.differentiable)
        init, one_pass = steps

        def step(
            state: Descent, number: jax.Array, batch: Drawn | None = None
        ) -> Step[Descent]:
            if batch is None:
                return with_fast_convolutions(lambda: one_pass(state, number))
            given = solver, state, batch, key_of_update(key, number)
            return with_fast_convolutions(lambda: passes.update(*given))

        def finish(loop: Fit[Descent]) -> Fit[GradientModel]:
            return loop.with_model(self._latest(data, loop.model), loop.targets)

        return Rounds(lambda: with_fast_convolutions(init), step, finish)

    @property
    def _may_run_long(self) -> bool:
        return self._regimen.is_pretrained

    @property
    def _is_differentiable(self) -> bool:
        return self.differentiable

    def _resident(self, data: Rows) -> Rows:
        is_labeled = np.asarray(data.labeled) & (np.asarray(data.weight) > 0)
        rows = np.flatnonzero(is_labeled) if is_labeled.any() else np.arange(1)
        return loaded(taken(data, rows), "Gradient")

    def _latest(self, data: Rows, state: Descent) -> GradientModel:
        return self._network(data, state.params, state.state)

    def _result(
        self, data: Rows, loop: Fit[Descent]
    ) -> tuple[Fit[GradientModel], jax.Array]:
        """The fit, and its model's logits for all rows."""
        objective = loop.history["objective"]
        failed = self._judge(data).has_diverged(objective[0], objective[-1])
        run = loop.replace(status=jnp.where(failed, Status.NONFINITE, loop.status))
        return with_predictions(run, self._latest(data, loop.model), data)

    def _conclude(
        self, data: Rows, first: Fit[Descent], loop: Fit[Descent]
    ) -> Fit[GradientModel]:
        fit, logits = self._result(data, loop)
        losses, judge = fit.history["objective"], self._judge(data)
        params = first.model.params, loop.model.params
        has_moved = judge.has_moved(*params, losses[0])
        # A line search need not move from a start that is already the optimum.
        has_moved |= (fit.status == Status.CONVERGED) & (fit.num_steps > 0)
        return invalid_unless(has_moved & judge.predicts_soundly(logits, losses), fit)

    def _causes(self, fit: Fit[GradientModel], data: Rows) -> Iterable[Requirement]:
        return self._judge(data).suspects(fit.history["objective"])

    def _resumed(self, data: Rows, key: jax.Array, previous: Model) -> GradientModel:
        if isinstance(previous, GradientModel):
            return self._network(data, previous.params, previous.state)
        return self._untrained(data, key)

    def _untrained(self, data: Rows, key: jax.Array) -> GradientModel:
        name, start = "start", self.start
        if isinstance(self.init, FineTuning):
            start = self.init.with_head(start, data, self._room)
        elif start is None:
            assert self.init is not None
            name = "init's result"
            start = self.init(jax.random.split(key)[0], blank_row(data.x))
        if self.stateful and (not isinstance(start, tuple) or len(start) != 2):
            raise TypeError(
                f"With stateful=True, {name} must be a pair (params, state)."
            )
        params, state = start if self.stateful else (start, None)
        state = jax.tree.map(jnp.asarray, state)
        return self._network(data, real_parameters(name, params), state)

    def _network(self, data: Rows, params: PyTree, state: PyTree) -> GradientModel:
        rows = data.encoder if keeps_shapes(data.encoder) else None
        return GradientModel(
            params,
            self.apply,
            state,
            self.stateful,
            schema=data.schema,
            input_encoder=rows,
        )

    def sized_for(self, data: Rows) -> Self:
        is_spread = data.layout is not None and data.layout.mesh.is_multi_process
        if is_spread or checks.is_traced((data.targets, data.weight)):
            return self
        # A batch of sparse rows has only a first derivative, in reverse mode.
        is_sparse = any(map(matrix.is_sparse, matrix.views(data.x)))
        if is_sparse and (self.differentiable or checks.is_traced(self)):
            return self
        is_labeled = np.asarray(data.targets).any(-1) & (np.asarray(data.weight) > 0)
        room = max(int(is_labeled.sum()), 1)
        if not self.stateful or self.batch_size is not None:
            # Nothing sees the spare places, so let like counts share a program.
            room = min(1 << (room - 1).bit_length(), is_labeled.size)
        sized = copy.copy(self)
        object.__setattr__(sized, "_room", room)
        return sized

    def _judge(self, data: Rows) -> Judge:
        return Judge(data, self._total, self.stateful, self._regimen.swing)

    def _total(
        self, logits: jax.Array, targets: jax.Array, weight: jax.Array
    ) -> jax.Array:
        """The weighted sum of the rows' losses."""
        # The loss never sees a row without a target, for which it may be undefined.
        counts = (weight > 0)[:, None]
        logits = jnp.where(counts, logits, 0)
        targets = jnp.where(counts, targets, 1 / targets.shape[1])
        if self.loss is not None:
            losses = self.loss(logits, targets)
        elif self._is_log_loss:  # From the logits, a probability cannot underflow.
            losses = weighted_log_loss(logits, targets)
        else:
            losses = psi_cross_entropy(targets, jax.nn.softmax(logits), self.psi)
        if jnp.shape(losses) != weight.shape:
            raise ValueError(
                f"loss must return one value for each row, shape {weight.shape}, but "
                f"returned {jnp.shape(losses)}. Leave the mean to the learner, which "
                "applies the row weights."
            )
        return weight @ losses
