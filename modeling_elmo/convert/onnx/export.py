"""Exporting `ElmoModel` as one ONNX graph with dynamic batch size and length.

The graph is written operator by operator. Tracing would unroll the LSTMs at the traced length, and
fix the grouping of words that the fast paths choose from the data.
"""

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper
from torch import Tensor, nn

from ...model.base_model import ElmoModel
from ...model.bilm import LstmStack
from ...model.errors import InputError
from ...model.lstm import LstmLayer
from ...model.spelling import special_char_ids
from ...model.words import BOS_ID, EOS_ID
from .graph import Graph, ValueSpecs

_OPSET, _IR_VERSION = 17, 8
_FLOAT, _INT64 = TensorProto.FLOAT, TensorProto.INT64
_MAX_WEIGHT_BYTES = 2**31 - 2**24  # One protobuf message holds at most 2 GiB.


def export_onnx(model: ElmoModel, path: Path) -> None:
    """Write a graph from the tokenizer's arrays, for single texts, to the model's outputs."""
    config, graph = model.config, Graph()
    if sum(4 * weight.numel() for weight in model.parameters()) > _MAX_WEIGHT_BYTES:
        raise InputError("One ONNX file cannot hold this model's 2 GiB of weights.")
    inputs: ValueSpecs = {}
    if config.word_embedding_size:
        inputs["input_ids"] = _INT64, ["batch", "positions"]
    if config.char_embedding_size:
        inputs["char_ids"] = _INT64, ["batch", "positions", config.char_ids_width]
    inputs["attention_mask"] = _INT64, ["batch", "positions"]

    mask = graph("Unsqueeze", graph("Cast", "attention_mask", to=TensorProto.BOOL), [2])
    tokens = graph("Where", mask, _token_vectors(graph, model), 0.0)  # [batch, positions, P]
    time_major = [graph("Transpose", value, perm=[1, 0, 2]) for value in (tokens, mask)]
    forward = _stack(graph, model.bilm.forward_stack, time_major[0], time_major[1], backward=False)
    backward = _stack(graph, model.bilm.backward_stack, time_major[0], time_major[1], backward=True)
    layers = [graph("Concat", tokens, tokens, axis=2)]
    for halves in zip(forward, backward, strict=True):
        layers.append(graph("Transpose", graph("Concat", *halves, axis=2), perm=[1, 0, 2]))
    mix = _mix(graph, model, layers)

    graph.rename(mix, "last_hidden_state")
    graph.rename(_pool(graph, model, mix, mask), "pooler_output")
    stacked = graph("Concat", *(graph("Unsqueeze", layer, [0]) for layer in layers), axis=0)
    graph.rename(stacked, "hidden_states")
    outputs: ValueSpecs = {
        "last_hidden_state": (_FLOAT, ["batch", "positions", config.hidden_size]),
        "pooler_output": (_FLOAT, ["batch", config.hidden_size]),
        "hidden_states": (_FLOAT, [len(layers), "batch", "positions", config.hidden_size]),
    }
    proto = helper.make_model(
        graph.finish(inputs, outputs),
        producer_name="modeling_elmo",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    onnx.save_model(proto, path, format="protobuf")


def _linear(graph: Graph, layer: Any, inputs: str) -> str:
    product = graph("MatMul", inputs, layer.weight.T)
    return product if layer.bias is None else graph("Add", product, layer.bias)


def _token_vectors(graph: Graph, model: ElmoModel) -> str:
    encoder, features = model.token_encoder, []
    if encoder.word_embedding is not None:
        features.append(graph("Gather", encoder.word_embedding.weight, "input_ids"))
    if (cnn := encoder.char_cnn) is not None:
        length = model.config.max_word_length
        words = graph("Reshape", graph("Slice", "char_ids", [0], [length], [2]), [-1, length])
        embedded = graph("Gather", cnn.embedding.weight, words)  # [words, characters, width]
        characters = graph("Transpose", embedded, perm=[0, 2, 1])
        maps = [graph("Conv", characters, conv.weight, conv.bias) for conv in cnn.convolutions]
        maxima = [graph("ReduceMax", feature_map, axes=[2], keepdims=0) for feature_map in maps]
        pooled = graph("Concat", *maxima, axis=1)
        hidden = graph(model.config.char_activation.capitalize(), pooled)  # [words, all filters]
        for highway in cnn.highways:
            gate = graph("Sigmoid", _linear(graph, highway.gate, hidden))
            change = graph("Sub", graph("Relu", _linear(graph, highway.transform, hidden)), hidden)
            hidden = graph("Add", hidden, graph("Mul", gate, change))
        shape = graph("Concat", graph("Shape", "attention_mask"), [cnn.output_size], axis=0)
        features.append(graph("Reshape", hidden, shape))
        if (table := encoder.frozen_vectors) is not None:
            rows = graph("Slice", "char_ids", [length], [length + table.max_pieces], [2])
            # Row 0, which fills the unused places, is all zeros.
            total = graph("ReduceSum", graph("Gather", table.weight, rows), [2], keepdims=0)
            count = graph("ReduceSum", graph("Cast", graph("Sign", rows), to=_FLOAT), [2])
            features.append(graph("Div", total, graph("Max", count, 1.0)))
    joined = graph("Concat", *features, axis=2)
    if isinstance(encoder.projection, nn.Identity):
        return joined
    return _linear(graph, encoder.projection, joined)


def _stack(graph: Graph, stack: Any, inputs: str, mask: str, backward: bool) -> list[str]:
    """Add one direction's LSTMs and return their outputs. Values are [positions, batch, width]."""
    assert isinstance(stack, LstmStack)
    rows = graph("Concat", graph("Shape", mask, start=1, end=2), [1], axis=0)
    fresh = stack.fresh_state(1, next(stack.parameters()))
    layers = []
    for depth, layer in enumerate(stack.layers):
        start: list[Tensor] = [part[:, depth] for part in fresh]  # [1, width]
        *_, outputs = graph.add_node(
            3,
            "Scan",
            *(graph("Expand", part, rows) for part in start),
            _linear(graph, layer.input_gates, inputs),
            mask,
            body=_step(Graph(graph), layer),
            num_scan_inputs=2,
            scan_input_directions=[int(backward)] * 2,
            scan_output_directions=[int(backward)],
        )
        inputs = graph("Add", outputs, inputs) if stack.skip_connections and depth else outputs
        layers.append(inputs)
    return layers


def _step(graph: Graph, layer: Any) -> onnx.GraphProto:
    """Build the Scan body for one time step. Padding keeps the state, and its output is zero."""
    assert isinstance(layer, LstmLayer)

    def clip(values: str, limit: float | None) -> str:
        return values if limit is None else graph("Clip", values, -float(limit), float(limit))

    hidden, cell, input_gates, is_real = (graph.name("step") for _ in range(4))
    gates = graph("Add", input_gates, _linear(graph, layer.state_gates, hidden))
    input_gate, forget_gate, candidate, output_gate = graph.add_node(4, "Split", gates, axis=1)
    kept = graph("Mul", graph("Sigmoid", forget_gate), cell)
    written = graph("Mul", graph("Sigmoid", input_gate), graph("Tanh", candidate))
    new_cell = clip(graph("Add", kept, written), layer.cell_clip)
    new_hidden = graph("Mul", graph("Sigmoid", output_gate), graph("Tanh", new_cell))
    if layer.projection is not None:
        new_hidden = clip(_linear(graph, layer.projection, new_hidden), layer.projection_clip)

    def floats(width: int) -> tuple[int, list[int | str | None]]:
        return _FLOAT, [None, width]

    return graph.finish(
        {
            hidden: floats(layer.size),
            cell: floats(layer.cell_size),
            input_gates: floats(4 * layer.cell_size),
            is_real: (TensorProto.BOOL, [None, 1]),
        },
        {
            graph("Where", is_real, new_hidden, hidden): floats(layer.size),
            graph("Where", is_real, new_cell, cell): floats(layer.cell_size),
            graph("Where", is_real, new_hidden, 0.0): floats(layer.size),
        },
    )


def _mix(graph: Graph, model: ElmoModel, layers: list[str]) -> str:
    mix = model.scalar_mix
    if mix.layer_norm:
        ones = [1.0] * model.config.hidden_size
        layers = [graph("LayerNormalization", layer, ones, epsilon=1e-12) for layer in layers]
    weights = mix.gamma * mix.weights.softmax(dim=0)
    return graph("Sum", *(graph("Mul", *pair) for pair in zip(layers, weights, strict=True)))


def _pool(graph: Graph, model: ElmoModel, mix: str, mask: str) -> str:
    """Add the mean of `mix` over the words, leaving out markers and padding."""
    if model.config.char_embedding_size:
        ids = graph("Gather", "char_ids", [1], axis=2)
        markers = special_char_ids(model.config.char_vocab_size)[:2]
    else:
        ids, markers = graph("Unsqueeze", "input_ids", [2]), (BOS_ID, EOS_ID)
    is_marker = graph("Or", *(graph("Equal", ids, marker) for marker in markers))
    is_word = graph("Cast", graph("And", mask, graph("Not", is_marker)), to=_FLOAT)
    total = graph("ReduceSum", graph("Mul", mix, is_word), [1], keepdims=0)
    return graph("Div", total, graph("Max", graph("ReduceSum", is_word, [1], keepdims=0), 1.0))
