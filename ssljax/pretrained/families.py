"""From each family's checkpoints to the weights of the one transformer."""

import re
from typing import NamedTuple

import jax
import numpy as np

from ssljax.pretrained.hub import Config, Repository, UnsupportedModelError
from ssljax.pretrained.transformer import ACTIVATIONS, Architecture, Weights


class _Family(NamedTuple):
    """What a checkpoint calls the parts of a layer.

    Attributes:
        attention: The query, key and value; the output; the norm; and any gain.
        feed_forward: Likewise, with one input.
        skips_positions: Whether positions count from after the padding token's number.
    """

    attention: tuple[str, ...]
    feed_forward: tuple[str, ...]
    skips_positions: bool = False
    reads_images: bool = False


_BERT = _Family(
    (
        "attention.self.query attention.self.key attention.self.value",
        *("attention.output.dense", "attention.output.LayerNorm"),
    ),
    ("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_VIT_ATTENTION = (
    "attention.attention.query attention.attention.key attention.attention.value",
    "attention.output.dense",
)
_FAMILIES = {
    "bert": _BERT,
    "roberta": _BERT._replace(skips_positions=True),
    "xlm-roberta": _BERT._replace(skips_positions=True),
    "mpnet": _BERT._replace(
        attention=(
            "attention.attn.q attention.attn.k attention.attn.v",
            *("attention.attn.o", "attention.LayerNorm"),
        ),
        skips_positions=True,
    ),
    "vit": _Family(
        (*_VIT_ATTENTION, "layernorm_before"),
        ("intermediate.dense", "output.dense", "layernorm_after"),
        reads_images=True,
    ),
    "dinov2": _Family(
        (*_VIT_ATTENTION, "norm1", "layer_scale1"),
        ("mlp.fc1", "mlp.fc2", "norm2", "layer_scale2"),
        reads_images=True,
    ),
}
_PREFIX = re.compile(r"^(bert|roberta|mpnet|vit|dinov2)\.")


class Checkpoint:
    """The transformer of a repository. Its settings are checked before any download."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.config = config = repository.config("config.json")
        if config.get("model_type", "") not in _FAMILIES:
            raise UnsupportedModelError(
                f"{config.refusal('model_type')} It runs {', '.join(_FAMILIES)}."
            )
        self._family = _FAMILIES[config.get("model_type", "")]
        _check_variant(config)
        self.architecture = Architecture(
            heads=config.size("num_attention_heads"),
            epsilon=float(config.get("layer_norm_eps", 1e-12)),
            activation=config.get("hidden_act", "gelu"),
            norm_first=self.reads_images,
        )
        self.width = config.size("hidden_size")
        self.depth = config.size("num_hidden_layers")

    @property
    def reads_images(self) -> bool:
        return self._family.reads_images

    @property
    def most_tokens(self) -> int:
        """How many positions a model of texts has."""
        return self.config.size("max_position_embeddings") - self._first_position

    @property
    def _first_position(self) -> int:
        return self._family.skips_positions * (self.config.get("pad_token_id", 1) + 1)

    def text_weights(self) -> Weights:
        tensors = Tensors(self.repository)
        positions = tensors["embeddings.position_embeddings.weight"]
        weights: Weights = {
            "words": tensors["embeddings.word_embeddings.weight"],
            "norm": tensors.norm("embeddings.LayerNorm"),
            "layers": self._layers(tensors),
        }
        if self.config.get("model_type", "") == "mpnet":
            weights["distances"] = tensors["encoder.relative_attention_bias.weight"]
        else:  # Every token is of the first type.
            positions = (
                positions + tensors["embeddings.token_type_embeddings.weight"][0]
            )
        return weights | {"positions": positions[self._first_position :]}

    def image_weights(self) -> Weights:
        tensors = Tensors(self.repository)
        positions = tensors["embeddings.position_embeddings"][0]
        return {
            "patches": tensors.linear("embeddings.patch_embeddings.projection"),
            "first": tensors["embeddings.cls_token"][0, 0] + positions[0],
            "positions": positions[1:],
            "layers": self._layers(tensors),
            "norm": tensors.norm("layernorm"),
        }

    def _layers(self, tensors: "Tensors") -> Weights:
        def block(number: int, names: tuple[str, ...]) -> Weights:
            prefix, (inputs, out, norm, *gain) = f"encoder.layer.{number}.", names
            parts = [tensors.linear(prefix + name) for name in inputs.split()]
            gains = [("gain", tensors[f"{prefix}{name}.lambda1"]) for name in gain]
            return dict(gains) | {
                "in": jax.tree.map(lambda *each: np.concatenate(each, -1), *parts),
                "out": tensors.linear(prefix + out),
                "norm": tensors.norm(prefix + norm),
            }

        layers = [
            {
                "attention": block(number, self._family.attention),
                "feed_forward": block(number, self._family.feed_forward),
            }
            for number in range(self.depth)
        ]
        return jax.tree.map(lambda *each: np.stack(each), *layers)


class Tensors:
    """The arrays of a safetensors file, by name and in float32."""

    def __init__(self, repository: Repository, part: str = "") -> None:
        self._owner = repository.name
        self._arrays = {
            re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", plain)): array
            for name, array in repository.tensors(part).items()
            for plain in [_PREFIX.sub("", name)]
        }

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays or self._arrays[name].dtype.kind in "biu":
            raise UnsupportedModelError(
                f"The weights of {self._owner} have no real-valued {name}."
            )
        return self._arrays[name].astype(np.float32, copy=False)

    def norm(self, name: str) -> Weights:
        return {"weight": self[f"{name}.weight"], "bias": self[f"{name}.bias"]}

    def linear(self, name: str) -> Weights:
        """With the inputs along the first axis, and a bias of 0 if it has none."""
        weight = self[f"{name}.weight"]
        bias = np.zeros(len(weight), weight.dtype)
        if f"{name}.bias" in self._arrays:
            bias = self[f"{name}.bias"]
        return {"weight": weight.reshape(len(weight), -1).T, "bias": bias}


def _check_variant(config: Config) -> None:
    config.expect("hidden_act", *ACTIVATIONS)
    config.expect("position_embedding_type", "absolute")
    config.expect("relative_attention_num_buckets", 32)
    config.expect("num_channels", 3)
    for name in "is_decoder", "add_cross_attention", "use_swiglu_ffn":
        config.expect(name, False)
    # The first names code of the model's own, which may do anything under these names.
    for name in "auto_map", "quantization_config", "pruned_heads":
        config.expect(name, {})
