"""From a text's token vectors to one vector, as a model's `modules.json` says."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Annotated, TypeAlias

import jax
import jax.numpy as jnp

from ssljax._base import stored
from ssljax._base.types import Array
from ssljax._linalg import matrix
from ssljax.pretrained.families import Tensors
from ssljax.pretrained.hub import Config, Repository, UnsupportedModelError
from ssljax.pretrained.transformer import ACTIVATIONS, Weights, linear

# In the order in which older files join them, each with its flag there.
_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
MODES = tuple(_FLAGS)
Mode: TypeAlias = Annotated[str, stored.one_of(*MODES)]

_NORMALIZE = "normalize"


@dataclasses.dataclass(frozen=True)
class Pooling:
    """What follows the transformer.

    Attributes:
        modes: The ways to pool, whose results are joined.
        includes_prompt: Whether the tokens of a prompt are pooled too.
        steps: Then in turn: `"normalize"`, or the activation of a dense layer.
        kept: How many of the first dimensions are kept; `None` for all.
    """

    stored_as = "pooling"

    modes: stored.Some[Mode] = ("mean",)
    includes_prompt: bool = True
    steps: tuple[Annotated[str, stored.one_of(_NORMALIZE, *ACTIVATIONS)], ...] = ()
    kept: stored.Size | None = None

    def __call__(
        self, dense: list[Weights], states: jax.Array, group: Array, position: Array
    ) -> jax.Array:
        """The vector of each group, `[T, width]`, given the dense layers' weights."""
        x = jnp.hstack([pool(mode, states, group, position) for mode in self.modes])
        layers = iter(dense)
        for step in self.steps:
            if step == _NORMALIZE:
                x = matrix.to_dense(matrix.unit_rows(x))
            else:
                x = ACTIVATIONS[step](linear(next(layers), x))
        return x[:, : self.kept]


def pool(mode: str, states: jax.Array, group: Array, position: Array) -> jax.Array:
    """Row `g` pools the tokens whose `group` is `g`, and is 0 if there are none.

    Examples:
        >>> states, group = jnp.array([[1.0], [3], [8], [9]]), jnp.array([0, 0, 1, -1])
        >>> pool("mean", states, group, jnp.array([0, 1, 0, 0]))[:, 0].tolist()
        [2.0, 8.0, 0.0, 0.0]
    """
    size = len(states)
    if mode == "max":
        most = jax.ops.segment_max(states, group, size)
        return jnp.where(most == -jnp.inf, 0, most)
    share = jnp.ones(size, states.dtype)
    if mode == "weightedmean":
        share += position
    elif mode in ("cls", "lasttoken"):
        end = jax.ops.segment_min if mode == "cls" else jax.ops.segment_max
        share *= position == end(position, group, size)[group]
    total = jnp.maximum(jax.ops.segment_sum(share, group, size), 1)
    total = jnp.sqrt(total) if mode == "mean_sqrt_len_tokens" else total
    return jax.ops.segment_sum(states * share[:, None], group, size) / total[:, None]


def read_pooling(repository: Repository) -> tuple[Pooling, list[str]]:
    """A model's own, or the mean if it names none; and its dense layers' folders."""
    if not repository.has("modules.json"):
        return Pooling(), []
    with repository.reading("modules.json"):
        listed = json.loads(repository.text("modules.json"))
        modules = [(_kind(each), str(each["path"])) for each in listed]
    kinds = [kind for kind, _ in modules]
    is_usual = modules[:1] == [("Transformer", "")] and kinds[1:2] == ["Pooling"]
    if not is_usual or {*kinds[2:]} - {"Dense", "Normalize"}:
        raise UnsupportedModelError(
            f"{repository.name} has the modules {', '.join(kinds)}. ssljax implements "
            "a Transformer in the top folder, then Pooling, then Dense and Normalize."
        )
    config = repository.config(f"{modules[1][1]}/config.json")
    steps = (_step(repository, *module) for module in modules[2:])
    pooling = Pooling(_modes(config), config.get("include_prompt", True), tuple(steps))
    return pooling, [folder for kind, folder in modules if kind == "Dense"]


def dense_weights(repository: Repository, folders: list[str]) -> list[Weights]:
    """Those of the layers that `read_pooling` found."""
    return [Tensors(repository, folder).linear("linear") for folder in folders]


def _kind(module: Mapping[str, str]) -> str:
    """The class's name, whose module varies by version. A foreign one keeps its own."""
    path = module["type"]
    return path.split(".")[-1] if path.startswith("sentence_transformers.") else path


def _modes(config: Config) -> tuple[str, ...]:
    flagged = [mode for mode, flag in _FLAGS.items() if config.get(flag, False)]
    named = config.values.get("pooling_mode") or flagged or "mean"
    modes = tuple(named) if isinstance(named, list) else (str(named),)
    if not all(mode in MODES for mode in modes):
        raise config.refusal("pooling_mode")
    return modes


def _step(repository: Repository, kind: str, folder: str) -> str:
    config = repository.config(f"{folder}/config.json", is_optional=kind != "Dense")
    for name in "module_input_name", "module_output_name":
        config.expect(name, "sentence_embedding")
    if kind != "Dense":
        return _NORMALIZE
    config.expect("use_residual", False)
    path = config.get("activation_function", "torch.nn.Tanh")
    activation = path.rpartition(".")[2].lower()
    if not path.startswith("torch.") or activation not in ACTIVATIONS:
        raise config.refusal("activation_function")
    return activation
