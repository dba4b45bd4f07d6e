"""Modules of Flax and Equinox, as the `init` and `apply` of a stateful network.

Neither library is imported: whoever has a module has imported its library. Parameters
and state are kept in plain dicts, so that any optimizer and any file can hold them.
"""

import abc
import dataclasses
import inspect
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from ssljax._base.types import PyTree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax._linalg.rows import SparseRows

# What modules call the mode, and the value that means training.
_MODE_FLAGS = {
    **dict.fromkeys(["train", "training", "is_training"], True),
    **dict.fromkeys(["deterministic", "use_running_average", "inference"], False),
}

Module: TypeAlias = Any
"""Of Flax or Equinox, whose types are not imported either."""

Start = tuple[PyTree, PyTree]
"""Parameters and state."""


class Apply(abc.ABC):
    """The `apply` of a module. Those of one architecture are equal, and share programs.

    Attributes:
        func: The module's class.
    """

    func: type

    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        x: Features,
        *,
        key: jax.Array | None,
        training: bool,
    ) -> tuple[PyTree, PyTree]:
        is_sparse = matrix.is_sparse(x) or isinstance(x, SparseRows)
        return self._call(params, state, x.todense() if is_sparse else x, key, training)

    @abc.abstractmethod
    def rebuild(self, params: PyTree, state: PyTree) -> PyTree:
        """The network as its library holds one, in evaluation mode."""

    @abc.abstractmethod
    def _call(
        self,
        params: PyTree,
        state: PyTree,
        x: Features,
        key: jax.Array | None,
        training: bool,
    ) -> tuple[PyTree, PyTree]: ...

    @abc.abstractmethod
    def _architecture(self) -> Hashable: ...

    def _identity(self) -> Hashable:
        try:
            hash(architecture := self._architecture())
        except TypeError:  # It holds a list, say.
            return id(self)
        return type(self), architecture

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Apply) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<{self.func.__name__}>"

    def _accepted(self, training: bool, **others: object) -> dict[str, object]:
        """Those of the mode's flags, and of `others`, that `__call__` takes."""
        names = inspect.signature(self.func.__call__).parameters
        offered = _flags(training) | others
        return {name: value for name, value in offered.items() if name in names}


class Adapted(NamedTuple):
    """The settings of `Gradient` that a module gives."""

    init: Callable[..., Start] | None
    apply: Apply
    start: Start | None


def adapt(module: Module, variables: PyTree = None) -> Adapted:
    """The `init`, `apply` and `start` of a module, or of a function that builds one."""
    if _is_instance(module, "flax.linen"):
        linen = _Linen(module)
        start = None if variables is None else _parted(variables)
        return Adapted(_Init(linen), linen, start)
    if variables is not None:
        raise TypeError("variables is for Flax Linen. Other modules hold their own.")
    if (built := _split(module)) is not None:
        return Adapted(None, *built)
    found: list[tuple[Apply, Start] | None] = []
    if callable(module) and not isinstance(module, type):
        jax.eval_shape(lambda: found.append(_split(module(jax.random.key(0)))))
    if not found or found[0] is None:
        raise TypeError(
            "module must be an instance of a Flax NNX, Flax Linen or Equinox module, "
            "or a function from a key to one of NNX or Equinox; got "
            f"{module!r:.80}. For plain functions, use Gradient(init, apply)."
        )
    return Adapted(_Init(module), found[0][0], None)


def with_keys_by_place(apply: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """An `apply` whose dropout, if it is left on, differs between a batch's rows."""
    if isinstance(apply, _Equinox):
        return dataclasses.replace(apply, shares_key=False)
    return apply


@dataclasses.dataclass(frozen=True)
class _Init:
    source: "_Linen | Callable[[jax.Array], Module]"

    def __call__(self, key: jax.Array, x: Features) -> Start:
        if isinstance(self.source, _Linen):
            params, state = self.source.init(key, x)
        else:
            params, state = _split(self.source(key))[1]  # type: ignore[index]
        # In half precision, small updates and the running average would round away.
        return jax.tree.map(_at_least_single, params), state

    def __repr__(self) -> str:
        return repr(self.source)


def _at_least_single(leaf: jax.Array) -> jax.Array:
    return jnp.asarray(leaf, jnp.promote_types(jnp.result_type(leaf), jnp.float32))


def _split(module: Module) -> tuple[Apply, Start] | None:
    if _is_instance(module, "flax.nnx"):
        return _NNX.split(module)
    pair = module if type(module) is tuple and len(module) == 2 else (module, None)
    return _Equinox.split(*pair) if _is_instance(pair[0], "equinox") else None


def _is_instance(module: object, library: str) -> bool:
    return library in sys.modules and isinstance(module, sys.modules[library].Module)


def _flags(training: bool) -> dict[str, bool]:
    return {name: training == means for name, means in _MODE_FLAGS.items()}


def _named(tree: PyTree) -> dict[str, jax.Array]:
    def name(path: jax.tree_util.KeyPath) -> str:
        text = jax.tree_util.keystr(path, simple=True, separator="/")
        return text.removesuffix("/value")

    return {name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


@dataclasses.dataclass(frozen=True)
class _Slots:
    """A pytree without its arrays, which go by their paths."""

    tree: jax.tree_util.PyTreeDef
    names: tuple[str, ...]
    dtypes: tuple[jnp.dtype, ...]

    @classmethod
    def of(cls, tree: PyTree) -> "_Slots":
        named = _named(tree)
        dtypes = tuple(jnp.asarray(leaf).dtype for leaf in named.values())
        return cls(jax.tree.structure(tree), tuple(named), dtypes)

    def fill(self, named: dict[str, jax.Array]) -> PyTree:
        if odd := sorted(named.keys() ^ set(self.names)):
            raise ValueError(
                f"The module and the arrays differ in {odd!s:.200}. Pass a module of "
                "the architecture that was trained."
            )
        # The optimizer works in full precision, and the module in its own.
        return self.tree.unflatten(
            map(jnp.asarray, (named[name] for name in self.names), self.dtypes)
        )


def _updated(state: dict[str, jax.Array], tree: PyTree) -> dict[str, jax.Array]:
    named = _named(tree)
    return {
        name: jnp.asarray(named[name], jnp.result_type(state[name])) for name in state
    }


def _parted(variables: PyTree) -> Start:
    state = dict(sys.modules["flax.core"].unfreeze(variables))
    if "params" not in state:
        raise ValueError(
            f'The module\'s variables are {list(state)}, and need "params" among them.'
        )
    params = state.pop("params")
    return params, {name: part for name, part in state.items() if not _is_sown(part)}


def _is_sown(collection: PyTree) -> bool:
    """Linen's `sow` fills tuples, which would grow with each update."""
    leaves = jax.tree.leaves(collection, is_leaf=lambda node: type(node) is tuple)
    return bool(leaves) and all(type(leaf) is tuple for leaf in leaves)


def _streams(key: jax.Array | None) -> dict[str, jax.Array | None]:
    """Any other draws from "params". `scan` and `vmap` split a stream by its name."""
    return {"params": key, "dropout": key}


class _Linen(Apply):
    def __init__(self, module: Module) -> None:
        self.func, self._module = type(module), module

    def init(self, key: jax.Array, x: Features) -> Start:
        module = self._in_mode(True)
        return _parted(module.init(_streams(key), x, **self._accepted(True)))

    def rebuild(self, params: PyTree, state: PyTree) -> PyTree:
        return {"params": params, **state}

    def _call(
        self,
        params: PyTree,
        state: PyTree,
        x: Features,
        key: jax.Array | None,
        training: bool,
    ) -> tuple[PyTree, PyTree]:
        result, changed = self._in_mode(training).apply(
            self.rebuild(params, state),
            x,
            rngs=_streams(key) if training else None,
            mutable=list(state) if training else [],
            **self._accepted(training),
        )
        return result, {**state, **changed}

    def _in_mode(self, training: bool) -> PyTree:
        fields = {field.name for field in dataclasses.fields(self._module)}
        flags = {k: v for k, v in _flags(training).items() if k in fields}
        # A flag may be set as an attribute or passed in the call, but not both.
        passed = self._accepted(training)
        return self._module.clone(**flags | dict.fromkeys(flags.keys() & passed))

    def _architecture(self) -> Hashable:
        return self._module


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _NNX(Apply):
    func: type
    graph: Hashable
    params: _Slots
    state: _Slots
    streams: _Slots
    stream_shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def split(cls, module: Module) -> tuple[Apply, Start]:
        nnx = sys.modules["flax.nnx"]
        graph, params, streams, state = nnx.split(module, nnx.Param, nnx.RngState, ...)
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(streams))
        slots = map(_Slots.of, (params, state, streams))
        return cls(type(module), graph, *slots, shapes), (_named(params), _named(state))  # type: ignore[call-arg,arg-type]

    def rebuild(
        self, params: PyTree, state: PyTree, key: jax.Array | None = None
    ) -> PyTree:
        root = jax.random.key(0) if key is None else key
        streams = [
            jax.random.split(jax.random.fold_in(root, number), shape)
            if jnp.issubdtype(dtype, jax.dtypes.prng_key)
            else jnp.zeros(shape, dtype)
            for number, (shape, dtype) in enumerate(
                zip(self.stream_shapes, self.streams.dtypes, strict=True)
            )
        ]
        module = sys.modules["flax.nnx"].merge(
            self.graph,
            self.params.fill(params),
            self.state.fill(state),
            self.streams.tree.unflatten(streams),
        )
        module.eval() if key is None else module.train()
        return module

    def _call(
        self,
        params: PyTree,
        state: PyTree,
        x: Features,
        key: jax.Array | None,
        training: bool,
    ) -> tuple[PyTree, PyTree]:
        nnx, module = sys.modules["flax.nnx"], self.rebuild(params, state, key)
        rngs = nnx.Rngs(0 if key is None else jax.random.fold_in(key, 2**31))
        result = module(x, **self._accepted(training, rngs=rngs))
        return result, _updated(state, nnx.state(module))

    def _architecture(self) -> Hashable:
        return tuple(vars(self).values())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Equinox(Apply):
    func: type
    rest: PyTree
    params: _Slots
    state: _Slots
    axis_name: Hashable
    is_stateful: bool
    shares_key: bool = True

    @classmethod
    def split(cls, module: Module, state: PyTree) -> tuple[Apply, Start]:
        eqx = sys.modules["equinox"]

        def layers(kind: type) -> list[Module]:
            nodes = jax.tree.leaves(module, is_leaf=lambda n: isinstance(n, kind))
            return [node for node in nodes if isinstance(node, kind)]

        if state is None and (indices := layers(eqx.nn.StateIndex)):
            if not jax.tree.leaves(eqx.filter(indices, eqx.is_array)):
                raise ValueError(
                    "module has stateful layers, but no state. Pass the pair (module, "
                    "state) that eqx.nn.make_with_state returns."
                )
            module, state = eqx.nn.make_with_state(lambda: module)()
        axes = {layer.axis_name for layer in layers(eqx.nn.BatchNorm)} or {"batch"}
        if len(axes) > 1 or isinstance(axis := axes.pop(), tuple):
            raise ValueError(
                "Give every BatchNorm in module one and the same axis_name."
            )
        params, others = eqx.partition(module, eqx.is_inexact_array)
        fixed, rest = eqx.partition(others, eqx.is_array)
        held = {"fixed": fixed, "layers": state}
        slots = _Slots.of(params), _Slots.of(held)
        apply = cls(type(module), rest, *slots, axis, state is not None)
        return apply, (_named(params), _named(held))

    def rebuild(self, params: PyTree, state: PyTree, training: bool = False) -> PyTree:
        eqx, held = sys.modules["equinox"], self.state.fill(state)
        module = eqx.combine(self.params.fill(params), held["fixed"], self.rest)
        module = eqx.nn.inference_mode(module, not training)
        return (module, held["layers"]) if self.is_stateful else module

    def _call(
        self,
        params: PyTree,
        state: PyTree,
        x: Features,
        key: jax.Array | None,
        training: bool,
    ) -> tuple[PyTree, PyTree]:
        def one_row(row: Features, key: jax.Array | None) -> tuple[PyTree, PyTree]:
            options = self._accepted(training, key=key)
            if not self.is_stateful:
                return self.rebuild(params, state, training)(row, **options), state
            module, layers = self.rebuild(params, state, training)
            result, layers = module(row, layers, **options)
            return result, _updated(state, self.state.fill(state) | {"layers": layers})

        # Many modules use their key in either mode. To predict, all rows share one.
        keys = jax.random.key(0) if key is None else key
        axes = 0, None if self.shares_key and not training else 0
        if axes[1] is not None:
            keys = jax.random.split(keys, matrix.num_rows(x))
        return jax.vmap(one_row, axes, (0, None), axis_name=self.axis_name)(x, keys)

    def _architecture(self) -> Hashable:
        leaves, tree = jax.tree.flatten(self.rest)
        return tree, tuple(leaves), self.params, self.state, self.shares_key
