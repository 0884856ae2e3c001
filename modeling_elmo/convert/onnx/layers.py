"""The token encoder, the LSTMs and the mix, as ONNX operators. A mask is [batch, positions, 1]."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from torch import Tensor, nn

from ...model.elmo import ElmoModel, LstmLayer, LstmStack
from ...model.layers import SENTENCE_EPSILON
from ...model.spelling import special_char_ids
from ...model.word_vectors import CENTROIDS
from ...model.words import BOS_ID, EOS_ID
from .graph import FLOAT, INT64, Graph, ValueSpecs


def bilm_layers(
    graph: Graph, bilm: Any, vectors: str, mask: str, is_second: str | None
) -> list[str]:
    """Return layers 0 to L. `is_second`, shaped like the mask, marks the second text of a pair."""
    tokens = graph("Where", mask, vectors, 0.0)  # [batch, positions, size]
    given = [tokens, mask, *filter(None, [is_second])]
    time_major = [graph("Transpose", value, perm=[1, 0, 2]) for value in given]
    forward = _stack(graph, bilm.forward_stack, *time_major, backward=False)
    backward = _stack(graph, bilm.backward_stack, *time_major, backward=True)
    layers = [graph("Concat", tokens, tokens, axis=2)]
    for halves in zip(forward, backward, strict=True):
        layers.append(graph("Transpose", graph("Concat", *halves, axis=2), perm=[1, 0, 2]))
    return layers


def linear(graph: Graph, layer: Any, inputs: str) -> str:
    product = graph("MatMul", inputs, layer.weight.T)
    return product if layer.bias is None else graph("Add", product, layer.bias)


def _lstm_linear(graph: Graph, layer: Any, inputs: str, is_projection: bool = False) -> str:
    """In int8, each row has a scale of its own, so that a text does not depend on its batch.

    ONNX's usual dynamic quantisation has one scale for the whole batch.
    """
    if not graph.int8:
        return linear(graph, layer, inputs)
    # On x86 without VNNI, signed weights overflow unless they have only 7 bits. That is too few for
    # a projection, whose terms largely cancel, so it gets unsigned ones, which are slower.
    middle = np.uint8(128)
    scales = layer.weight.abs().amax(dim=1).clamp(min=1e-30) / (127 if is_projection else 63)
    steps = (layer.weight.T / scales).round()
    weights = ((steps + 128).byte(), middle) if is_projection else (steps.char(), np.int8(0))
    peaks = graph("ReduceMax", graph("Abs", inputs), axes=[-1])
    row_scales = graph("Div", graph("Max", peaks, 1e-30), 127.0)
    rows = graph("QuantizeLinear", graph("Div", inputs, row_scales), 1.0, middle)
    sums = graph("Cast", graph("MatMulInteger", rows, weights[0], middle, weights[1]), to=FLOAT)
    product = graph("Mul", graph("Mul", sums, scales), row_scales)
    return product if layer.bias is None else graph("Add", product, layer.bias)


def token_vectors(graph: Graph, model: ElmoModel) -> str:
    encoder, features = model.token_encoder, []
    if encoder.word_embedding is not None:
        features.append(graph("Gather", encoder.word_embedding.weight, "input_ids"))
    if (cnn := encoder.char_cnn) is not None:
        length = model.config.max_word_length
        words = graph("Reshape", graph("Slice", "char_ids", [0], [length], [2]), [-1, length])
        # Each spelling is encoded once, and with no more filler than one window holds.
        words, _, rows = graph.add_node(3, "Unique", words, axis=0, sorted=0)
        is_spelled = graph("Not", graph("Or", *(graph("Equal", words, n) for n in (0, cnn.filler))))
        ends = graph("Where", is_spelled, list(range(1, length + 1)), 0)
        needed = graph("Add", graph("ReduceMax", ends, keepdims=0), [cnn.widest_filter])
        words = graph("Slice", words, [0], needed, [1])
        embedded = graph("Gather", cnn.embedding.weight, words)  # [words, characters, width]
        characters = graph("Transpose", embedded, perm=[0, 2, 1])
        maps = [graph("Conv", characters, conv.weight, conv.bias) for conv in cnn.convolutions]
        maxima = [graph("ReduceMax", feature_map, axes=[2], keepdims=0) for feature_map in maps]
        pooled = graph("Concat", *maxima, axis=1)
        hidden = graph(model.config.char_activation.capitalize(), pooled)  # [words, all filters]
        for highway in cnn.highways:
            gate = graph("Sigmoid", linear(graph, highway.gate, hidden))
            change = graph("Sub", graph("Relu", linear(graph, highway.transform, hidden)), hidden)
            hidden = graph("Add", hidden, graph("Mul", gate, change))
        shape = graph("Concat", graph("Shape", "attention_mask"), [cnn.output_size], axis=0)
        features.append(graph("Reshape", graph("Gather", hidden, rows), shape))
        if (table := encoder.frozen_vectors) is not None:
            features.append(word_vectors(graph, table, length))
    joined = graph("Concat", *features, axis=2)
    if isinstance(encoder.projection, nn.Identity):
        return joined
    return linear(graph, encoder.projection, joined)


def _stack(
    graph: Graph, stack: Any, inputs: str, mask: str, *is_second: str, backward: bool
) -> list[str]:
    """Add one direction's LSTMs and return their outputs. Values are [positions, batch, width]."""
    assert isinstance(stack, LstmStack)
    rows = graph("Concat", graph("Shape", mask, start=1, end=2), [1], axis=0)
    fresh = stack.fresh_state(1, next(stack.parameters()))
    # A pair's state also carries which text the last position was in.
    in_text = [graph("Cast", graph("Expand", [[0]], rows), to=TensorProto.BOOL) for _ in is_second]
    scanned, layers = 2 + len(is_second), []
    for depth, layer in enumerate(stack.layers):
        start: list[Tensor] = [part[:, depth] for part in fresh]  # [1, width]
        *_, outputs = graph.add_node(
            scanned + 1,
            "Scan",
            *(graph("Expand", part, rows) for part in start),
            *in_text,
            _lstm_linear(graph, layer.input_gates, inputs),
            mask,
            *is_second,
            body=_step(Graph(graph), layer, start if is_second else None),
            num_scan_inputs=scanned,
            scan_input_directions=[int(backward)] * scanned,
            scan_output_directions=[int(backward)],
        )
        inputs = graph("Add", outputs, inputs) if stack.skip_connections and depth else outputs
        layers.append(inputs)
    return layers


def _step(graph: Graph, layer: Any, restart: list[Tensor] | None) -> onnx.GraphProto:
    """Build the Scan body for one time step. Padding keeps the state, and its output is zero.

    `restart` is the state in which a pair's other text starts, if there are pairs.
    """
    assert isinstance(layer, LstmLayer)

    def clip(values: str, limit: float | None) -> str:
        return values if limit is None else graph("Clip", values, -float(limit), float(limit))

    old_hidden, old_cell, was_second, input_gates, is_real, is_second = map(
        graph.name, ["step"] * 6
    )
    hidden, cell = old_hidden, old_cell
    if restart is not None:
        is_new = graph("Xor", was_second, is_second)
        hidden, cell = (
            graph("Where", is_new, *x) for x in zip(restart, (hidden, cell), strict=True)
        )
    gates = graph("Add", input_gates, _lstm_linear(graph, layer.state_gates, hidden))
    input_gate, forget_gate, candidate, output_gate = graph.add_node(4, "Split", gates, axis=1)
    kept = graph("Mul", graph("Sigmoid", forget_gate), cell)
    written = graph("Mul", graph("Sigmoid", input_gate), graph("Tanh", candidate))
    new_cell = clip(graph("Add", kept, written), layer.cell_clip)
    new_hidden = graph("Mul", graph("Sigmoid", output_gate), graph("Tanh", new_cell))
    if layer.projection is not None:
        projected = _lstm_linear(graph, layer.projection, new_hidden, is_projection=True)
        new_hidden = clip(projected, layer.projection_clip)

    def floats(width: int) -> tuple[int, list[int | str | None]]:
        return FLOAT, [None, width]

    def flags(*names: str) -> ValueSpecs:
        return {name: (TensorProto.BOOL, [None, 1]) for name in names}

    pairs = restart is not None
    return graph.finish(
        {
            old_hidden: floats(layer.size),
            old_cell: floats(layer.cell_size),
            **flags(*[was_second] * pairs),
            input_gates: floats(4 * layer.cell_size),
            **flags(is_real, *[is_second] * pairs),
        },
        {
            graph("Where", is_real, new_hidden, hidden): floats(layer.size),
            graph("Where", is_real, new_cell, cell): floats(layer.cell_size),
            **(flags(graph("Identity", is_second)) if pairs else {}),
            graph("Where", is_real, new_hidden, 0.0): floats(layer.size),
        },
    )


def word_vectors(graph: Graph, table: Any, first_column: int) -> str:
    rows = graph("Slice", "char_ids", [first_column], [first_column + table.max_pieces], [2])
    is_used = graph("Unsqueeze", graph("Cast", graph("Sign", rows), to=FLOAT), [3])
    if table.codes is None:
        vectors = graph("Gather", table.weight, rows)  # [batch, positions, max_pieces, size]
    else:
        codes = graph("Cast", graph("Gather", table.codes, rows), to=INT64)
        firsts = list(range(0, len(table.weight), CENTROIDS))
        parts = graph("Gather", table.weight, graph("Add", codes, firsts))
        width = len(firsts) * table.weight.shape[1]
        vectors = graph("Slice", graph("Reshape", parts, [0, 0, 0, width]), [0], [table.size], [3])
    total = graph("ReduceSum", graph("Mul", vectors, is_used), [2], keepdims=0)
    return graph("Div", total, graph("Max", graph("ReduceSum", is_used, [2], keepdims=0), 1.0))


def mix(
    graph: Graph, scalar_mix: Any, layers: list[str], width: int, mask: str, is_second: str | None
) -> str:
    if scalar_mix.layer_norm and scalar_mix.norm_by_sentence:
        texts = [mask]
        if is_second is not None:
            texts = [graph("And", mask, side) for side in (graph("Not", is_second), is_second)]
        layers = [graph("Sum", *(_sentence_norm(graph, x, text) for text in texts)) for x in layers]
    elif scalar_mix.layer_norm:
        layers = [graph("LayerNormalization", x, [1.0] * width, epsilon=1e-12) for x in layers]
    weights = scalar_mix.gamma * scalar_mix.weights.softmax(dim=0)
    return graph("Sum", *(graph("Mul", *pair) for pair in zip(layers, weights, strict=True)))


def _sentence_norm(graph: Graph, layer: str, mask: str) -> str:
    """Normalise all of a row's vectors under the mask together, and make the others zero."""

    def mean(values: str) -> str:  # [batch, 1, 1]
        by_position = graph("ReduceMean", values, axes=[2])
        return graph("Unsqueeze", masked_mean(graph, by_position, mask), [1])

    centred = graph("Where", mask, graph("Sub", layer, mean(layer)), 0.0)
    variance = mean(graph("Mul", centred, centred))
    return graph("Div", centred, graph("Sqrt", graph("Add", variance, SENTENCE_EPSILON)))


def word_mask(graph: Graph, model: ElmoModel, mask: str) -> str:
    """Return the mask without the markers."""
    if model.config.char_embedding_size:
        ids = graph("Gather", "char_ids", [1], axis=2)
        markers = special_char_ids(model.config.char_vocab_size)[:2]
    else:
        ids, markers = graph("Unsqueeze", "input_ids", [2]), (BOS_ID, EOS_ID)
    is_marker = graph("Or", *(graph("Equal", ids, marker) for marker in markers))
    return graph("And", mask, graph("Not", is_marker))


def masked_mean(graph: Graph, vectors: str, mask: str) -> str:
    weights = graph("Cast", mask, to=FLOAT)
    total = graph("ReduceSum", graph("Mul", vectors, weights), [1], keepdims=0)
    return graph("Div", total, graph("Max", graph("ReduceSum", weights, [1], keepdims=0), 1.0))
