"""A learner made of the user's own network, trained by optax."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.keys import row_uniform
from ssljax._base.numerics import all_finite
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Rate, Real
from ssljax._base.types import Count, FilePath, PyTree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax._runtime import interrupts
from ssljax._runtime.convolutions import with_fast_convolutions
from ssljax.core.abilities import Abilities
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.fit import Fit, Status
from ssljax.core.loop import Rounds, Step, before_any_step
from ssljax.core.minimize import (
    Optimizer,
    Point,
    build_optimizer,
    check_optimizer,
    descent,
    has_diverged,
    real_parameters,
    slope_metrics,
    take_step,
    take_step_with_aux,
)
from ssljax.core.model import Model
from ssljax.core.placement import loaded, taken
from ssljax.core.rows import Rows
from ssljax.neural import modules
from ssljax.neural.batches import Drawn
from ssljax.neural.fine_tuning import FineTuning, scheduled
from ssljax.neural.network import GradientModel, batch_reader, blank_row
from ssljax.neural.outcome import (
    invalid_unless,
    tells_rows_apart,
    warms_up_in_time,
    with_predictions,
)
from ssljax.neural.probe import probe
from ssljax.neural.stepwise import Stepwise
from ssljax.objectives.bregman import Psi, psi_cross_entropy, xlogx
from ssljax.objectives.weighted import weighted_log_loss

S = TypeVar("S")
_MEASURED_BATCHES = 4  # Of an encoder's, for which a whole pass would cost too much.
_FEWEST_UPDATES = 10
_NO_LOSS = 1e-4  # As a part of the loss of a uniform guess.


class _Descent(NamedTuple):
    """The network and its optimizer. Only a descent on all rows at once has a slope."""

    params: PyTree
    solver_state: optax.OptState
    state: PyTree = None
    slope: tuple[jax.Array, PyTree, jax.Array] | None = None  # As in `Point`.


_Steps = tuple[
    Callable[[], Step[_Descent]], Callable[[_Descent, jax.Array], Step[_Descent]]
]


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
        if self._fine_tuning and self.differentiable:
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
        is_costly = self._fine_tuning is not None
        return Abilities(takes_arrays=True, can_shard=True, is_costly=is_costly)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        exempt = {
            "renamed_classes": "A random start treats the classes differently.",
            "unused_columns": "The network decides which widths it takes.",
        }
        if self._fine_tuning is not None:
            exempt["extreme_absent_row"] = "Tokens and pixels have a fixed range."
        if self.stateful and self.batch_size is None:
            reason = "Traced labels cannot be counted, so one batch repeats its rows."
            exempt |= dict.fromkeys(["jit", "vmap", "bad_lane"], reason)
        return exempt

    @property
    def _is_log_loss(self) -> bool:
        return getattr(self.psi, "func", None) is xlogx.func

    @property
    def _fine_tuning(self) -> FineTuning | None:
        return self.init if isinstance(self.init, FineTuning) else None

    def _reading(self, data: Rows) -> Rows:
        return data if self._fine_tuning is None else self._fine_tuning.reading(data)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from self._probe(data)
        yield from warms_up_in_time(self.learning_rate, self._updates(data))

    def _probe(
        self, data: Rows, *, aligns_features: bool = False
    ) -> Iterator[Requirement]:
        if self._fine_tuning is None:  # That network is the library's own.
            network = self._untrained(data, jax.random.key(0))
            yield from probe(network, data, aligns_features=aligns_features)

    def _updates(self, data: Rows) -> Count:
        count = (data.labeled & (data.weight > 0)).sum()
        batches = 1 if self.batch_size is None else -(-count // self.batch_size)
        return self.max_steps * batches * self._turns(batches)

    def _turns(self, num_batches: Count) -> Count:
        """How often a pass goes through its batches. An encoder needs some updates."""
        if self._fine_tuning is None:
            return 1
        return -(-_FEWEST_UPDATES // jnp.maximum(num_batches, 1))

    def _solver(self, updates: Count) -> optax.GradientTransformationExtraArgs:
        rate = self.learning_rate
        rate = rate if self._fine_tuning is None else scheduled(rate, updates)
        return build_optimizer(self.optimizer, rate)

    def retrain(
        self, data: Rows, key: jax.Array, previous: Model
    ) -> Fit[GradientModel]:
        # A wrapper has labeled many more rows, and one pass is enough for an encoder.
        learner = self if self._fine_tuning is None else self._planned_for(1)
        rounds = learner.rounds(data, key, self._resumed(data, key, previous))
        loop = learner._run(rounds, before_any_step(rounds.init(), learner.max_steps))
        return self._result(data, loop)[0]

    def rounds(
        self, data: Rows, key: jax.Array, start: GradientModel | None = None
    ) -> Rounds[_Descent, GradientModel]:
        """A step is a pass over the labeled rows, or one update on a given batch."""
        network = self._untrained(data, key) if start is None else start
        weight = jnp.where(data.labeled, data.weight, 0)
        share = weight / weight.sum()
        if self.batch_size is None and not self.stateful:
            init, one_pass = self._all_at_once(data, share, network)
        else:
            init, one_pass = self._in_batches(data, share, key, network)

        def step(
            state: _Descent, number: jax.Array, batch: Drawn | None = None
        ) -> Step[_Descent]:
            if batch is None:
                return with_fast_convolutions(lambda: one_pass(state, number))
            own = jax.random.fold_in(jax.random.split(key)[1], number)
            return with_fast_convolutions(lambda: self._update(data, state, batch, own))

        def finish(loop: Fit[_Descent]) -> Fit[GradientModel]:
            return loop.with_model(self._latest(data, loop.model), loop.targets)

        return Rounds(lambda: with_fast_convolutions(init), step, finish)

    @property
    def _may_run_long(self) -> bool:
        return self._fine_tuning is not None

    @property
    def _is_differentiable(self) -> bool:
        return self.differentiable

    def _resident(self, data: Rows) -> Rows:
        is_labeled = np.asarray(data.labeled) & (np.asarray(data.weight) > 0)
        rows = np.flatnonzero(is_labeled) if is_labeled.any() else np.arange(1)
        return loaded(taken(data, rows), "Gradient")

    def _latest(self, data: Rows, state: _Descent) -> GradientModel:
        return self._network(data, state.params, state.state)

    def _result(
        self, data: Rows, loop: Fit[_Descent]
    ) -> tuple[Fit[GradientModel], jax.Array]:
        """The fit, and its model's logits for all rows."""
        objective = loop.history["objective"]
        failed = self._has_diverged(objective[0], objective[-1], data)
        run = loop.replace(status=jnp.where(failed, Status.NONFINITE, loop.status))
        return with_predictions(run, self._latest(data, loop.model), data)

    def _conclude(
        self, data: Rows, first: Fit[_Descent], loop: Fit[_Descent]
    ) -> Fit[GradientModel]:
        fit, logits = self._result(data, loop)
        losses = fit.history["objective"]
        params = first.model.params, loop.model.params
        has_moved = self._has_moved(*params, losses[0], data)
        # A line search need not move from a start that is already the optimum.
        has_moved |= (fit.status == Status.CONVERGED) & (fit.num_steps > 0)
        is_sound = self._predicts_soundly(logits, losses, data)
        return invalid_unless(has_moved & is_sound, fit)

    def _causes(self, fit: Fit[GradientModel], data: Rows) -> Iterable[Requirement]:
        return self._suspects(fit.history["objective"], data)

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

    def _has_diverged(self, first: jax.Array, last: jax.Array, data: Rows) -> jax.Array:
        start = jnp.maximum(first, self._loss_of_a_guess(data))
        # An encoder's head is sure from the start, so its batches' losses vary widely.
        return has_diverged(last, start if self._fine_tuning is None else 4 * start)

    def _labeled_loss(self, logits: jax.Array, data: Rows) -> jax.Array:
        weight = jnp.where(data.labeled, data.weight, 0)
        return self._total(logits, data.targets, weight / weight.sum())

    def _loss_of_a_guess(self, data: Rows) -> jax.Array:
        return self._labeled_loss(jnp.zeros_like(data.targets), data)

    def _predicts_soundly(
        self, logits: jax.Array, losses: jax.Array, data: Rows
    ) -> jax.Array:
        """Whether rows get different logits, which keep what training had reached."""
        is_lost = self._labeled_loss(logits, data) > self._loss_of_a_guess(data)
        is_lost &= self._fitted_in_training_mode(losses, data)
        return tells_rows_apart(logits, data) & ~is_lost

    def _fitted_in_training_mode(self, losses: jax.Array, data: Rows) -> jax.Array:
        late = losses[int(0.9 * len(losses)) :].mean()
        return self.stateful & (late < self._loss_of_a_guess(data) / 4)

    def _suspects(self, losses: jax.Array, data: Rows) -> Iterator[Requirement]:
        """For a fit that is invalid: if it had learned, the mode is at fault."""
        yield Requirement(
            ~self._fitted_in_training_mode(losses, data) | (2 * losses[-1] > losses[0]),
            "The network fits the labeled rows in training mode, but outside it does "
            "worse on them than a guess, as when the running statistics of batch "
            "normalization lag behind. Lower their momentum, say to 0.9, train for "
            "longer, or standardize the rows.",
        )

    def _has_moved(
        self, start: PyTree, end: PyTree, first_loss: jax.Array, data: Rows
    ) -> jax.Array:
        """Whether training changed a parameter, or had no loss left to lower."""
        changes = jax.tree.map(lambda a, b: (a != b).any(), start, end)
        is_fitted = abs(first_loss) < _NO_LOSS * abs(self._loss_of_a_guess(data))
        return jnp.stack(jax.tree.leaves(changes)).any() | is_fitted

    def _update(
        self, data: Rows, old: _Descent, batch: Drawn, key: jax.Array
    ) -> Step[_Descent]:
        """On a batch of the user's. Its slope then stands in for that of all rows."""
        network, targets = self._latest(data, old), jnp.asarray(batch.targets)
        share = jnp.full(len(targets), 1 / len(targets), targets.dtype)

        def loss(params: PyTree) -> tuple[jax.Array, PyTree]:
            output = network.replace(params=params).run(batch.labeled, key)
            return self._total(output.logits, targets, share), output.state

        solver = self._solver(self._updates(data))
        (value, state), gradient = jax.value_and_grad(loss, has_aux=True)(old.params)
        moved = take_step(solver, lambda p: loss(p)[0], *old[:2], value, gradient)
        new, metrics = _Descent(*moved, state), {"objective": value}
        if old.slope is not None:
            slope = value, gradient, old.slope[2]
            new, metrics = (
                new._replace(slope=slope),
                slope_metrics(Point(*moved, *slope)),
            )
        return Step(new, metrics, failed=batch.lacks_a_label | ~all_finite(new.params))

    def _all_at_once(
        self, data: Rows, share: jax.Array, network: GradientModel
    ) -> _Steps:
        x, targets = data.x, data.targets
        is_quicker = self._room and (
            self._room < data.num_rows or not matrix.is_sparse(x)
        )
        if is_quicker and network.takes_any_batch(data):
            counts = share > 0
            (rows,) = jnp.nonzero(counts, size=self._room, fill_value=counts.argmax())
            x, targets = batch_reader(data)(rows), targets[rows]
            share = jnp.where(jnp.arange(len(rows)) < counts.sum(), share[rows], 0)

        def loss(params: PyTree) -> jax.Array:
            logits = network.replace(params=params).run(x).logits
            return self._total(logits, targets, share)

        def outcome(step: Step[Point]) -> Step[_Descent]:
            point = step.state
            return Step(_Descent(*point[:2], None, point[2:]), *step[1:])

        def step(state: _Descent, number: jax.Array) -> Step[_Descent]:
            assert state.slope is not None
            return outcome(rounds.step(Point(*state[:2], *state.slope), number))

        rounds = descent(
            loss, network.params, self.optimizer, self.learning_rate, self.tol
        )
        return lambda: outcome(rounds.init()), step

    def _in_batches(
        self, data: Rows, share: jax.Array, key: jax.Array, start: GradientModel
    ) -> _Steps:
        key = jax.random.split(key)[1]
        solver = self._solver(self._updates(data))
        room, count = self._room or data.num_rows, (share > 0).sum()
        size = min(self.batch_size or room, data.num_rows)
        (labeled,) = jnp.nonzero(share > 0, size=room)
        is_used, num_batches = jnp.arange(room) < count, -(-count // size)
        # The loop that reads sparse rows has no second derivative.
        take = batch_reader(data, dense=self.differentiable)

        def batch_loss(
            network: GradientModel, order: jax.Array, key: jax.Array, number: jax.Array
        ) -> Callable[[PyTree], tuple[jax.Array, PyTree]]:
            position = number * size + jnp.arange(size)
            # A short batch is filled with labeled rows, at weight 0. Running statistics
            # would be skewed by copies of the last one.
            fill = position % jnp.maximum(count, 1) if self.stateful else count - 1
            batch = order[jnp.where(position < count, position, fill)]
            x, targets = take(batch), data.targets[batch]
            # Over a pass, these losses average to the objective.
            weight = jnp.where(position < count, share[batch] * num_batches, 0)
            key = jax.random.fold_in(key, number)

            def loss(params: PyTree) -> tuple[jax.Array, PyTree]:
                output = network.replace(params=params).run(x, key)
                return self._total(output.logits, targets, weight), output.state

            return loss

        def each_batch(
            visit: Callable[[jax.Array, S], S], state: S, stop: jax.Array = num_batches
        ) -> S:
            if not self.differentiable:
                return interrupts.repeat(stop, visit, state)

            def visit_if_any(number: jax.Array, state: S) -> S:
                return optax.tree.where(
                    number < num_batches, visit(number, state), state
                )

            return jax.lax.fori_loop(0, -(-room // size), visit_if_any, state)

        def report(state: _Descent, order: jax.Array) -> Step[_Descent]:
            network, stop = self._latest(data, state), num_batches
            if self._fine_tuning is not None:
                stop = jnp.minimum(stop, _MEASURED_BATCHES)
            total = each_batch(
                lambda number, total: (
                    total + batch_loss(network, order, key, number)(network.params)[0]
                ),
                jnp.zeros((), share.dtype),
                stop,
            )
            metrics = {"objective": total / stop}
            return Step(state, metrics, failed=~all_finite(network))

        def epoch(state: _Descent, number: jax.Array) -> Step[_Descent]:
            order_key = jax.random.fold_in(key, number)
            draws = jnp.where(is_used, row_uniform(order_key, is_used), 2)
            order = labeled[jnp.argsort(draws)]
            own_key = jax.random.fold_in(order_key, 0)  # The rows' keys count from 1.

            def update(number: jax.Array, state: _Descent) -> _Descent:
                number = number if self.differentiable else number % num_batches
                loss = batch_loss(self._latest(data, state), order, own_key, number)
                *moved, _, own = take_step_with_aux(solver, loss, *state[:2])
                return _Descent(moved[0], moved[1], own)

            stop = num_batches * self._turns(num_batches)
            return report(each_batch(update, state, stop), order)

        def init() -> Step[_Descent]:
            first = _Descent(start.params, solver.init(start.params), start.state)
            return report(first, labeled)

        return init, epoch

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
