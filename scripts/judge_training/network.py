"""DeBERTa v3 in PyTorch, written to train quickly on a CPU, and its pruned vocabulary."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

BASE = "cross-encoder/nli-deberta-v3-xsmall"
REVISION = "a150876415327c80daeff35ca6f68f5ed8cf5c24"
LAYERS, HEADS, WIDTH, EPSILON = 12, 6, 384, 1e-7
FROZEN_LAYERS = 3
VOCABULARY = 38_000
# Seven bits, since products of eight overflow on processors without VNNI.
LARGEST_WEIGHT = 63
STEPS_PER_DEVIATION = 3.3
Weights = dict[str, Tensor]


def pruned_tokenizer() -> tuple[Tokenizer, list[int]]:
    """The commonest lower-case pieces and single characters, and their ids in the base."""
    settings = json.loads(
        Path(hf_hub_download(BASE, "tokenizer.json", revision=REVISION)).read_text()
    )
    pieces = settings["model"]["vocab"]
    steps = [
        {"type": "NFKD"},
        {"type": "StripAccents"},
        {"type": "Lowercase"},
        {"type": "Replace", "pattern": {"Regex": "[\u2018\u2019]"}, "content": "'"},
        {"type": "Replace", "pattern": {"Regex": "[“”]"}, "content": '"'},
        {"type": "Replace", "pattern": {"Regex": "[\u2010-\u2014\u2212]"}, "content": "-"},
        {"type": "Replace", "pattern": {"Regex": r"(\s|\*\*)+"}, "content": " "},
        {"type": "Strip", "strip_left": True, "strip_right": True},
    ]
    settings |= {"normalizer": {"type": "Sequence", "normalizers": steps}}
    settings |= {"added_tokens": [], "post_processor": None}
    # Pieces stand in order of frequency. One that is commoner with a capital, such as a name,
    # keeps that form's vector.
    first: dict[str, int] = {}
    for number, (piece, _) in enumerate(pieces[260:], 260):
        if piece.lower().replace("▁", "").isascii() or (len(piece) == 1 and number < 100_000):
            first.setdefault(piece.lower(), number)
    kept = list(first.items())
    kept = kept[:VOCABULARY] + [each for each in kept[VOCABULARY:] if len(each[0].strip("▁")) == 1]
    settings["model"]["vocab"] = pieces[:4] + [
        [piece, round(pieces[at][1], 3)] for piece, at in kept
    ]
    return Tokenizer.from_str(json.dumps(settings)), [0, 1, 2, 3, *(at for _, at in kept)]


def rounded(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a scale for each row."""
    scale = weight.abs().amax(1, keepdim=True) / LARGEST_WEIGHT
    return (weight / scale).round(), scale


def base_weights(kept: Sequence[int]) -> Weights:
    """What stays frozen is rounded now, so that the other layers learn to read it as shipped."""
    loaded = load_file(hf_hub_download(BASE, "model.safetensors", revision=REVISION))
    weights = {
        name.removeprefix("deberta.").removeprefix("encoder."): value.float()
        for name, value in loaded.items()
        if value.is_floating_point()
    }
    words = weights.pop("embeddings.word_embeddings.weight")[list(kept)]
    weights["words.mean"] = words.mean(0)
    words = words - words.mean(0)
    weights["words.scale"] = words.std(1, keepdim=True) / STEPS_PER_DEVIATION
    weights["words.steps"] = (words / weights["words.scale"]).round().clamp(-127, 127)
    weights["positions"] = _normalised(weights, weights.pop("rel_embeddings.weight"), "LayerNorm")
    for name, value in weights.items():
        if name.startswith("layer.") and value.dim() == 2 and not is_trained(name):
            weights[name] = torch.mul(*rounded(value))
    # Both outputs, strict and generous, begin as entailment against the other two classes.
    for name in ("classifier.weight", "classifier.bias"):
        contradiction, entailment, neutral = weights[name]
        weights[name] = torch.stack([(entailment - (contradiction + neutral) / 2) / 2] * 2)
    return weights


def is_trained(name: str) -> bool:
    kind, _, rest = name.partition(".")
    if kind == "layer":
        return int(rest.partition(".")[0]) >= FROZEN_LAYERS
    return kind in ("pooler", "classifier")


def position_rows(longest: int) -> Tensor:
    """The row of `positions` for each distance from -(longest - 1) to longest - 1."""
    distance = torch.arange(1 - longest, longest)
    far = torch.ceil(torch.log(distance.abs().clamp(min=128) / 128) / math.log(511 / 128) * 127)
    bucket = torch.where(distance.abs() <= 128, distance, (far.long() + 128) * distance.sign())
    return (bucket + 256).clamp(0, 511)


def _normalised(weights: Weights, hidden: Tensor, name: str) -> Tensor:
    scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return functional.layer_norm(hidden.float(), (WIDTH,), scale, shift, EPSILON)


def _by_distance(scores: Tensor) -> Tensor:
    """From [..., i, distance] to [..., i, j], as a view: row i begins at column n - 1 - i."""
    n = scores.shape[-2]
    return scores.flatten(-2)[..., n - 1 : -1].unflatten(-1, (n, 2 * n - 1))[..., :n]


def padded_length(rows: Sequence[Sequence[int]]) -> int:
    longest = max(map(len, rows))
    step = 4 if longest <= 48 else 8 if longest <= 128 else 16
    return -(-longest // step) * step


def logits(weights: Weights, rows: Sequence[Sequence[int]]) -> Tensor:
    """Strict and generous, for each row of token ids."""
    count, n = len(rows), padded_length(rows)
    ids = torch.tensor([[*row, *[0] * (n - len(row))] for row in rows])
    padding = torch.where(ids == 0, -1e4, 0).bfloat16()[None, :, None]

    def dense(hidden: Tensor, name: str) -> Tensor:
        parts = hidden, weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.linear(*(part.bfloat16() for part in parts))

    def heads(hidden: Tensor) -> Tensor:
        return hidden.view(len(hidden), -1, HEADS, 64).permute(2, 0, 1, 3).contiguous()

    def against(tokens: Tensor, places: Tensor) -> Tensor:
        return _by_distance((tokens.flatten(1, 2) @ places[:, 0].mT).view(HEADS, count, n, 2 * n))

    words = weights["words.steps"][ids] * weights["words.scale"][ids] + weights["words.mean"]
    hidden = _normalised(weights, words, "embeddings.LayerNorm")
    # One row more than there are distances, which `_by_distance` skips.
    rising = weights["positions"][position_rows(n + 1)][None]
    for layer in (f"layer.{number}" for number in range(LAYERS)):
        own, narrow = f"{layer}.attention.self", hidden.bfloat16()
        query, key, value = (
            heads(dense(narrow, f"{own}.{p}_proj")) for p in ("query", "key", "value")
        )
        with torch.no_grad():
            place_keys = heads(dense(rising.flip(1)[:, 1:], f"{own}.key_proj"))
            place_queries = heads(dense(rising[:, 1:], f"{own}.query_proj"))
        scores = query @ key.mT + against(query, place_keys) + against(key, place_queries).mT
        if layer == f"layer.{LAYERS - 1}":
            scores, hidden = scores[:, :, :1], hidden[:, :1]
        attended = torch.add(padding, scores, alpha=192**-0.5).softmax(-1) @ value
        attended = dense(attended.permute(1, 2, 0, 3).flatten(2), f"{layer}.attention.output.dense")
        hidden = _normalised(weights, hidden + attended, f"{layer}.attention.output.LayerNorm")
        wide = functional.gelu(dense(hidden, f"{layer}.intermediate.dense"))
        hidden = hidden + dense(wide, f"{layer}.output.dense")
        hidden = _normalised(weights, hidden, f"{layer}.output.LayerNorm")
    pooled = functional.gelu(dense(hidden[:, 0], "pooler.dense")).float()
    return functional.linear(pooled, weights["classifier.weight"], weights["classifier.bias"])
