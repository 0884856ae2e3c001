"""The task heads as ONNX operators. Each follows its module in `model/`."""

from typing import Any, NamedTuple

from onnx import TensorProto

from ...model.options import label_names
from ...model.question_answering import MAX_ANSWER_WORDS
from .crf import crf_logits
from .graph import FLOAT, Graph, ValueSpecs
from .layers import bilm_layers, linear, masked_mean, word_vectors

_LOWEST = -1e30


class Encoded(NamedTuple):
    """The names of values. The first two are [batch, positions, width], and the rest are masks."""

    mixed: str
    tokens: str
    mask: str
    is_word: str
    is_second: str | None


def add_head(graph: Graph, model: Any, task: str, encoded: Encoded) -> ValueSpecs:
    """Add the head's outputs to the graph, and return their types."""
    head, config = getattr(model, model.head_name), model.config
    vectors, mask, is_second = encoded.mixed, encoded.mask, encoded.is_second
    if (table := model.head_vectors) is not None:
        beside = word_vectors(graph, table, config.char_ids_width - table.max_pieces)
        vectors = graph("Concat", vectors, beside, axis=2)
    for lstm in head.encoder.lstms:
        vectors = _small_bilstm(graph, lstm, vectors, mask, is_second)

    if task == "token":
        logits = linear(graph, head.tag_scores, vectors)
        if head.crf is not None:
            logits = crf_logits(graph, head.crf, logits, encoded.is_word, label_names(config))
        graph.rename(logits, "logits")
        return {"logits": (FLOAT, ["batch", "positions", config.num_labels])}

    first, second = mask, graph("And", mask, graph("Not", mask))
    if is_second is not None:
        first, second = graph("And", mask, graph("Not", is_second)), graph("And", mask, is_second)
        compared = _comparison(graph, head.encoder.comparison, vectors, encoded, first, second)
        vectors = graph("Add", vectors, compared)
    if task == "qa":
        return _spans(graph, linear(graph, head.span_scores, vectors), encoded, second)
    one, other = (_pool(graph, vectors, side) for side in (first, second))
    distance, product = graph("Abs", graph("Sub", one, other)), graph("Mul", one, other)
    both = graph("Concat", one, other, distance, product, axis=1)
    graph.rename(linear(graph, head.text_scores, both), "logits")
    return {"logits": (FLOAT, ["batch", config.num_labels])}


def _small_bilstm(graph: Graph, lstm: Any, vectors: str, mask: str, is_second: str | None) -> str:
    return bilm_layers(graph, lstm.lstm, linear(graph, lstm.narrowing, vectors), mask, is_second)[
        -1
    ]


def _transposed(graph: Graph, value: str) -> str:
    return graph("Transpose", value, perm=[0, 2, 1])


def _has_any(graph: Graph, mask: str, keepdims: int) -> str:
    """Return 1 for each row that has a position under the mask, or else 0."""
    return graph("ReduceMax", graph("Cast", mask, to=FLOAT), axes=[1], keepdims=keepdims)


def _pool(graph: Graph, vectors: str, mask: str) -> str:
    highest = graph("ReduceMax", graph("Where", mask, vectors, _LOWEST), axes=[1], keepdims=0)
    highest = graph("Mul", highest, _has_any(graph, mask, keepdims=0))
    return graph("Concat", masked_mean(graph, vectors, mask), highest, axis=1)


def _comparison(
    graph: Graph, module: Any, vectors: str, encoded: Encoded, first: str, second: str
) -> str:
    def cosines(value: str) -> str:  # [batch, positions, positions]
        unit = graph("Div", value, graph("Max", graph("ReduceL2", value, axes=[2]), 1e-4))
        return graph("MatMul", unit, _transposed(graph, unit))

    across = graph("And", first, _transposed(graph, second))
    across = graph("Or", across, _transposed(graph, across))
    in_context, in_spelling = cosines(vectors), cosines(encoded.tokens)
    parts = zip((in_context, in_spelling), module.sharpness, strict=True)
    similarity = graph("Add", *(graph("Mul", *part) for part in parts))
    attention = graph("Softmax", graph("Where", across, similarity, _LOWEST), axis=2)
    aligned = graph("MatMul", attention, vectors)
    best = graph("ReduceMax", graph("Where", across, in_spelling, -1.0), axes=[2])
    match = graph("Concat", best, graph("Exp", graph("Mul", graph("Sub", best, 1.0), 50.0)), axis=2)
    contrasts = graph("Sub", vectors, aligned), graph("Mul", vectors, aligned)
    related = linear(
        graph, module.from_vectors, graph("Concat", vectors, aligned, *contrasts, axis=2)
    )
    compared = graph("Relu", graph("Add", related, linear(graph, module.from_match, match)))
    if module.lstm is not None:
        compared = _small_bilstm(graph, module.lstm, compared, encoded.mask, encoded.is_second)
    is_pair = graph("Mul", _has_any(graph, first, 1), _has_any(graph, second, 1))
    return graph("Mul", compared, is_pair)


def _spans(graph: Graph, scores: str, encoded: Encoded, second: str) -> ValueSpecs:
    """Add the two ends' own logits, and as `logits` the best allowed span's that has each end."""
    scores = graph("Where", encoded.mask, scores, _LOWEST)
    starts, ends = graph.add_node(2, "Split", scores, axis=2)  # each [batch, positions, 1]
    graph.rename(graph("Squeeze", starts, [2]), "start_logits")
    graph.rename(graph("Squeeze", ends, [2]), "end_logits")

    count = graph("Gather", graph("Shape", "attention_mask"), 1)
    places = graph("Reshape", graph("Range", 0, count, 1), [1, -1, 1])
    lengths = graph("Sub", _transposed(graph, places), places)  # [1, start, end]
    fits = graph("And", graph("Greater", lengths, -1), graph("Less", lengths, MAX_ANSWER_WORDS))
    context = graph("And", second, encoded.is_word)
    is_inside = graph("And", fits, graph("And", context, _transposed(graph, context)))
    no_answer = graph(
        "Not", graph("Cast", graph("Add", places, _transposed(graph, places)), to=TensorProto.BOOL)
    )
    totals = graph("Add", starts, _transposed(graph, ends))
    spans = graph("Where", graph("Or", is_inside, no_answer), totals, _LOWEST)
    by_start = _transposed(graph, graph("ReduceMax", spans, axes=[2]))
    graph.rename(graph("Concat", by_start, graph("ReduceMax", spans, axes=[1]), axis=1), "logits")
    return {
        "logits": (FLOAT, ["batch", 2, "positions"]),
        "start_logits": (FLOAT, ["batch", "positions"]),
        "end_logits": (FLOAT, ["batch", "positions"]),
    }
