"""Tiny random models in the files of Hugging Face, and what its libraries make of them.

    python tests/pretrained/tiny.py

That needs sentence-transformers, and writes its vectors to expected.json.
"""

import json
import string
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, DEPTH, POSITIONS = 8, 2, 202
EXPECTED = Path(__file__).with_name("expected.json")
TEXTS = ["a b c", "", "z " * 70 + "y", "Q r", " ".join(string.ascii_lowercase * 7)]
PICTURES = [
    np.uint8(np.indices((*size, 3)).T.dot([5, 3, 70]).T % 256)
    for size in [(20, 20), (31, 47), (64, 25)]
]
SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
TOKENS = [*SPECIAL, *string.ascii_lowercase, ":", *(f"##{c}" for c in "abcdefgh")]
MODULE = "sentence_transformers.models."

BERT = {
    "attention.self.query": (1, 1),
    "attention.self.key": (1, 1),
    "attention.self.value": (1, 1),
    "attention.output.dense": (1, 1),
    "attention.output.LayerNorm": (1,),
    "intermediate.dense": (4, 1),
    "output.dense": (1, 4),
    "output.LayerNorm": (1,),
}
VIT = {name.replace("self", "attention"): BERT[name] for name in [*BERT][:4]}
LAYERS = {
    **dict.fromkeys(["bert", "roberta", "xlm-roberta"], BERT),
    "mpnet": {f"attention.attn.{part}": (1, 1) for part in "qkvo"}
    | {"attention.LayerNorm": (1,)}
    | {name: BERT[name] for name in [*BERT][5:]},
    "vit": VIT
    | {"intermediate.dense": (4, 1), "output.dense": (1, 4)}
    | {"layernorm_before": (1,), "layernorm_after": (1,)},
    "dinov2": VIT
    | {"mlp.fc1": (4, 1), "mlp.fc2": (1, 4), "norm1": (1,), "norm2": (1,)},
}
OWN = {
    "bert": {"hidden_act": "gelu_new"},
    "vit": {"image_size": 16, "patch_size": 4},
    "dinov2": {"image_size": 28, "patch_size": 4, "mlp_ratio": 4},
}
PREPROCESSORS = {
    "vit": {"image_processor_type": "ViTImageProcessor", "size": 16},
    "dinov2": {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": 20},
        "do_center_crop": True,
        "crop_size": {"height": 16, "width": 16},
        "resample": 3,
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.2, 0.3, 0.25],
    },
}
# Each has a family, what its pooling file says, and whether more follows the pooling.
MODELS = {
    "bert": ("bert", {"pooling_mode_mean_tokens": True}, False),
    "roberta": ("roberta", None, False),
    "xlm-roberta": ("xlm-roberta", {"pooling_mode_cls_token": True}, False),
    "mpnet": ("mpnet", {"pooling_mode": "weightedmean"}, False),
    "joined": (
        "bert",
        {
            "pooling_mode": ["lasttoken", "max", "cls", "mean_sqrt_len_tokens"],
            "include_prompt": False,
        },
        True,
    ),
    "vit": ("vit", None, False),
    "dinov2": ("dinov2", None, False),
}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def tensors(family):
    shapes = {}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    for number in range(DEPTH):
        for name, sizes in LAYERS[family].items():
            layer(f"encoder.layer.{number}.{name}", *(WIDTH * n for n in sizes))
        for gain in (1, 2) * (family == "dinov2"):
            shapes[f"encoder.layer.{number}.layer_scale{gain}.lambda1"] = (WIDTH,)
    if family in PREPROCESSORS:
        count = 1 + (OWN[family]["image_size"] // 4) ** 2
        layer("embeddings.patch_embeddings.projection", WIDTH, 3, 4, 4)
        layer("layernorm", WIDTH)
        shapes["embeddings.cls_token"] = 1, 1, WIDTH
        shapes["embeddings.position_embeddings"] = 1, count, WIDTH
    else:
        layer("embeddings.LayerNorm", WIDTH)
        shapes["embeddings.word_embeddings.weight"] = len(TOKENS), WIDTH
        shapes["embeddings.position_embeddings.weight"] = POSITIONS, WIDTH
        shapes["embeddings.token_type_embeddings.weight"] = 2, WIDTH
        shapes["encoder.relative_attention_bias.weight"] = 32, 2
    random = np.random.RandomState(0)  # Its stream never changes.

    def drawn(name, shape):
        is_scale = len(shape) == 1 and not name.endswith("bias")
        size = (
            2
            if "word" in name or "relative" in name
            else 0.1
            if "bias" in name
            else 0.3
        )
        return np.float32(is_scale + size * random.standard_normal(shape))

    return {name: drawn(name, shape) for name, shape in shapes.items()}


def tokenizer():
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": True, **flags}
            for number, token in enumerate(SPECIAL)
        ],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", 0],
            "sep": ["[SEP]", 2],
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: number for number, token in enumerate(TOKENS)},
        },
    }


def write(folder, name):
    family, pooling, has_more = MODELS[name]
    config = {
        "model_type": family,
        "hidden_size": WIDTH,
        "intermediate_size": 4 * WIDTH,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": 2,
        "layer_norm_eps": 1e-5,
        "vocab_size": len(TOKENS),
        "max_position_embeddings": POSITIONS,
        "pad_token_id": 1,
    }
    write_json(folder / "config.json", config | OWN.get(family, {}))
    save_file(tensors(family), folder / "model.safetensors", {"format": "pt"})
    if family in PREPROCESSORS:
        write_json(folder / "preprocessor_config.json", PREPROCESSORS[family])
        return
    write_json(folder / "tokenizer.json", tokenizer())
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    settings |= {"cls_token": "[CLS]", "sep_token": "[SEP]", "model_max_length": 200}
    write_json(folder / "tokenizer_config.json", settings)
    if pooling is None:
        return
    kinds = ["Transformer", "Pooling", *["Normalize", "Dense"] * has_more]
    modules = [
        {
            "idx": n,
            "name": str(n),
            "path": f"{n}_{kind}" * (n > 0),
            "type": MODULE + kind,
        }
        for n, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    pooling = pooling | {"word_embedding_dimension": WIDTH}
    write_json(folder / "1_Pooling/config.json", pooling)
    own = {"max_seq_length": 200, "do_lower_case": has_more}
    write_json(folder / "sentence_bert_config.json", own)
    if has_more:
        whole = {
            "prompts": {"p": "k l: "},
            "default_prompt_name": "p",
            "truncate_dim": 5,
        }
        write_json(folder / "config_sentence_transformers.json", whole)
        dense = {"in_features": 4 * WIDTH, "out_features": 6}
        write_json(folder / "3_Dense/config.json", dense)
        values = np.float32(np.sin(np.arange(6 * 4 * WIDTH) ** 2)).reshape(6, -1)
        weights = {"linear.weight": values, "linear.bias": values[0, :6].copy()}
        save_file(weights, folder / "3_Dense/model.safetensors")


def write_all(parent):
    for name in MODELS:
        write(Path(parent, name), name)
    return Path(parent)


def by_the_peers(folder):
    import transformers
    from PIL import Image
    from sentence_transformers import SentenceTransformer

    if folder.name not in PREPROCESSORS:
        return SentenceTransformer(str(folder)).encode(TEXTS)
    prepare = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = prepare([*map(Image.fromarray, PICTURES)], return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(folder)(**pixels).last_hidden_state
    return states[:, 0].detach().numpy()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        found = {name: by_the_peers(write_all(place) / name) for name in MODELS}
    lists = {name: each.astype(float).round(5).tolist() for name, each in found.items()}
    EXPECTED.write_text(json.dumps(lists) + "\n")
