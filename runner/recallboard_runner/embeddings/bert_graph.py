"""Builds an ONNX graph from the weights of a BERT.

The graph takes one text at a time, so it needs no padding, and no result depends on another text.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WORD_TABLE = "embeddings.word_embeddings.weight"

_FUSED = "com.microsoft"
_INPUTS = ("input_ids", "token_type_ids")
_EPSILON = 1e-12
# Weights take seven bits, since products of eight overflow on processors without VNNI.
_LARGEST_WEIGHT = 63


def encoder(weights: Mapping[str, Any], heads: int) -> bytes:
    """It gives a vector for each token. WORD_TABLE is an input, as a graph is copied many times."""
    graph = _Graph(weights, int8=True)
    words = helper.make_tensor_value_info(WORD_TABLE, TensorProto.FLOAT, weights[WORD_TABLE].shape)
    return graph.model(_layers(graph, "", heads, first_only=False), words)


def pair_scorer(weights: Mapping[str, Any], heads: int, *, int8: bool = True) -> bytes:
    graph = _Graph(weights, int8)
    hidden = _layers(graph, "bert.", heads, first_only=True)
    pooled = graph.node("Tanh", [graph.exact_dense(hidden, "bert.pooler.dense")])
    return graph.model(graph.exact_dense(pooled, "classifier"))


def _layers(graph: "_Graph", prefix: str, heads: int, *, first_only: bool) -> str:
    """If only the first token is read at the end, the last layer skips the others."""
    hidden = graph.embed(f"{prefix}embeddings")
    for number in range(graph.layers):
        layer = f"{prefix}encoder.layer.{number}"
        asking = graph.first_token(hidden) if first_only and number == graph.layers - 1 else hidden
        parts = [
            graph.dense(source, f"{layer}.attention.self.{part}")
            for source, part in ((asking, "query"), (hidden, "key"), (hidden, "value"))
        ]
        attended = graph.node("MultiHeadAttention", parts, domain=_FUSED, num_heads=heads)
        hidden = graph.add_and_normalise(attended, asking, f"{layer}.attention.output")
        wide = graph.node("Gelu", [graph.dense(hidden, f"{layer}.intermediate.dense")], _FUSED)
        hidden = graph.add_and_normalise(wide, hidden, f"{layer}.output")
    return hidden


class _Graph:
    def __init__(self, weights: Mapping[str, Any], int8: bool) -> None:
        self._weights, self._int8 = weights, int8
        self.layers = sum(name.endswith("attention.self.query.weight") for name in weights)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def node(self, kind: str, inputs: list[str], domain: str = "", **settings: Any) -> str:
        output = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], domain=domain, **settings))
        return output

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(value), name))
        return name

    def _weight_and_bias(self, name: str) -> list[str]:
        return [self._constant(self._weights[f"{name}.{part}"]) for part in ("weight", "bias")]

    def embed(self, name: str) -> str:
        names = [f"{name}.{kind}_embeddings.weight" for kind in ("word", "position", "token_type")]
        tables = [n if n == WORD_TABLE else self._constant(self._weights[n]) for n in names]
        ids = [self.node("Cast", [each], to=TensorProto.INT32) for each in _INPUTS]
        inputs = [*ids, *tables, *self._weight_and_bias(f"{name}.LayerNorm")]
        output = self.node("EmbedLayerNormalization", inputs, _FUSED, epsilon=_EPSILON)
        self._nodes[-1].output.append("unused mask")
        return output

    def first_token(self, hidden: str) -> str:
        return self.node("Gather", [hidden, self._constant(np.array([0]))], axis=1)

    def exact_dense(self, source: str, name: str) -> str:
        product = self.node("MatMul", [source, self._constant(self._weights[f"{name}.weight"].T)])
        return self.node("Add", [product, self._constant(self._weights[f"{name}.bias"])])

    def dense(self, source: str, name: str) -> str:
        if not self._int8:
            return self.exact_dense(source, name)
        weight = self._weights[f"{name}.weight"].T
        scale = np.abs(weight).max(axis=0) / np.float32(_LARGEST_WEIGHT)
        rounded = np.round(weight / scale).astype(np.int8)
        values = (rounded, scale, np.zeros(len(scale), np.int8), self._weights[f"{name}.bias"])
        return self.node("DynamicQuantizeMatMul", [source, *map(self._constant, values)], _FUSED)

    def add_and_normalise(self, source: str, skipped: str, name: str) -> str:
        inputs = [self.dense(source, f"{name}.dense"), skipped]
        inputs += self._weight_and_bias(f"{name}.LayerNorm")
        return self.node("SkipLayerNormalization", inputs, _FUSED, epsilon=_EPSILON)

    def model(self, output: str, *more_inputs: Any) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"])
            for name in _INPUTS
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, None, None])]
        graph = helper.make_graph(
            self._nodes, "bert", [*inputs, *more_inputs], outputs, self._constants
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=8)
        return bytes(model.SerializeToString())
