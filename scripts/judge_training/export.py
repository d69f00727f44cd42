"""Writes the trained network as one compressed ONNX file, with its tokenizer inside."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from judge_training.network import EPSILON, HEADS, LAYERS, WIDTH, Weights, position_rows, rounded
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

LONGEST = 384
_FUSED = "com.microsoft"


class _Graph:
    """It reads one text at a time, so it needs no padding, and no score depends on another."""

    def __init__(self, weights: Weights) -> None:
        self._weights = {name: value.detach() for name, value in weights.items()}
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}

    def __call__(self, kind: str, *inputs: Any, **settings: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"n{len(self.nodes)}"], **settings))
        return f"n{len(self.nodes) - 1}"

    def _constant(self, value: Any, name: str = "") -> str:
        name = name or f"c{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def _rounded(self, name: str) -> tuple[str, Any]:
        steps, scale = rounded(self._weights[f"{name}.weight"])
        return self._constant(steps.T.numpy().astype(np.int8), name), scale[:, 0].numpy()

    def exact(self, source: str, name: str) -> str:
        steps, scale = self._rounded(name)
        product = self("MatMul", source, self("Cast", steps, to=TensorProto.FLOAT))
        return self("Add", self("Mul", product, scale), self._weights[f"{name}.bias"])

    def dense(self, source: str, name: str) -> str:
        steps, scale = self._rounded(name)
        rest = scale, np.zeros(len(scale), np.int8), self._weights[f"{name}.bias"]
        return self("DynamicQuantizeMatMul", source, steps, *rest, domain=_FUSED)

    def dense_by_token(self, source: str, name: str) -> str:
        """Each token on its own scale, since a few have values that would drown the others'."""
        largest = self("Max", self("ReduceMax", source, axes=[-1]), np.float32(0.2))
        steps, scale = self._rounded(name)
        product = self(
            "DynamicQuantizeMatMul", self("Div", source, largest), steps, scale, domain=_FUSED
        )
        return self("Add", self("Mul", product, largest), self._weights[f"{name}.bias"])

    def normalised(self, source: str, name: str) -> str:
        parts = (self._weights[f"{name}.{part}"] for part in ("weight", "bias"))
        return self("LayerNormalization", source, *parts, epsilon=EPSILON)

    def heads(self, source: str, order: tuple[int, ...] = (1, 0, 2)) -> str:
        return self("Transpose", self("Reshape", source, [-1, HEADS, 64]), perm=order)

    def logits(self) -> str:
        weights = self._weights
        steps = self("Gather", weights["words.steps"].numpy().astype(np.int8), "ids")
        scale = self("Gather", weights["words.scale"], "ids")
        words = self("Mul", self("Cast", steps, to=TensorProto.FLOAT), scale)
        hidden = self.normalised(self("Add", words, weights["words.mean"]), "embeddings.LayerNorm")
        positions = self("Cast", weights["positions"].half(), to=TensorProto.FLOAT)
        rows = position_rows(LONGEST + 1).numpy()
        rising, falling = (self("Gather", positions, each[1:]) for each in (rows, rows[::-1]))
        n = self("Shape", "ids")
        near = self("Sub", [LONGEST], n), self("Add", [LONGEST], n)
        skewed = self("Concat", [HEADS], n, [-1], axis=0)

        def against(tokens: str, places: str) -> str:
            places = self("Slice", self.heads(places, (1, 2, 0)), *near, [2])
            flat = self("Reshape", self("MatMul", tokens, places), [HEADS, -1])
            flat = self("Slice", flat, self("Sub", n, [1]), [-1], [1])
            return self("Slice", self("Reshape", flat, skewed), [0], n, [2])

        for layer in (f"layer.{number}" for number in range(LAYERS)):
            names = [f"{layer}.attention.self.{part}_proj" for part in ("query", "key", "value")]
            query, key, value = (self.heads(self.dense(hidden, name)) for name in names)
            content = self("MatMul", query, self("Transpose", key, perm=(0, 2, 1)))
            turned = self("Transpose", against(key, self.exact(rising, names[0])), perm=(0, 2, 1))
            scores = self(
                "Add", self("Add", content, against(query, self.exact(falling, names[1]))), turned
            )
            if layer == f"layer.{LAYERS - 1}":
                scores, hidden = (
                    self("Slice", scores, [0], [1], [1]),
                    self("Slice", hidden, [0], [1], [0]),
                )
            shares = self("Softmax", self("Mul", scores, np.float32(192**-0.5)))
            attended = self("Transpose", self("MatMul", shares, value), perm=(1, 0, 2))
            attended = self.dense(
                self("Reshape", attended, [-1, WIDTH]), f"{layer}.attention.output.dense"
            )
            hidden = self.normalised(
                self("Add", hidden, attended), f"{layer}.attention.output.LayerNorm"
            )
            wide = self("Gelu", self.dense(hidden, f"{layer}.intermediate.dense"), domain=_FUSED)
            hidden = self("Add", hidden, self.dense_by_token(wide, f"{layer}.output.dense"))
            hidden = self.normalised(hidden, f"{layer}.output.LayerNorm")
        pooled = self("Gelu", self.exact(hidden, "pooler.dense"), domain=_FUSED)
        return self(
            "Gemm", pooled, weights["classifier.weight"], weights["classifier.bias"], transB=1
        )


def export(weights: Weights, tokenizer: Tokenizer, path: Path) -> None:
    graph = _Graph(weights)
    output = helper.make_tensor_value_info(graph.logits(), TensorProto.FLOAT, [1, 2])
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["tokens"])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "judge", [ids], [output], list(graph.constants.values())),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)],
        ir_version=8,
    )
    helper.set_model_props(model, {"tokenizer": tokenizer.to_str()})
    # Rounded weights repeat no strings, so looking for long matches only would waste bits.
    packer = zlib.compressobj(9, wbits=31, memLevel=9, strategy=zlib.Z_FILTERED)
    path.write_bytes(packer.compress(model.SerializeToString()) + packer.flush())
