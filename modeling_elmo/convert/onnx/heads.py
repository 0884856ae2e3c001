"""The task heads as ONNX operators. Each follows its module in `model/`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onnx import TensorProto
from torch import Tensor

from ...model.options import label_names
from ...model.question_answering import MAX_ANSWER_WORDS
from ...model.token_classification import MARGIN, NEVER, allowed_transitions
from .graph import FLOAT, INT64, Graph, ValueSpecs
from .layers import bilm_layers, linear, masked_mean, word_vectors

_LOWEST = -1e30


class Encoded(NamedTuple):
    """The names of values. The first two are [batch, positions, width], and the rest are masks."""

    mixed: str
    tokens: str
    mask: str
    is_word: str
    is_second: str | None


def add_head(graph: Graph, model: Any, encoded: Encoded) -> ValueSpecs:
    """Add the head's outputs to the graph, and return their types."""
    head, config = getattr(model, model.head_name), model.config
    vectors, mask, is_second = encoded.mixed, encoded.mask, encoded.is_second
    for table, first_column in model.head_tables():
        vectors = graph("Concat", vectors, word_vectors(graph, table, first_column), axis=2)
    for lstm in head.encoder.lstms:
        vectors = _small_bilstm(graph, lstm, vectors, mask, is_second)

    if hasattr(head, "tag_scores"):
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
    if hasattr(head, "span_scores"):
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


def crf_logits(graph: Graph, crf: Any, scores: str, mask: str, names: Sequence[str]) -> str:
    """`scores` is [batch, positions, tags]. Inside, positions come first, and the edge is a tag."""
    transitions = crf.transitions.masked_fill(~allowed_transitions(names), NEVER)
    edge = len(names)
    padded = graph("Pad", scores, [0, 0, 0, 0, 0, 1], NEVER)
    padded, is_word = (graph("Transpose", value, perm=[1, 0, 2]) for value in (padded, mask))
    rows = graph("Concat", graph("Shape", mask, start=0, end=1), [1], axis=0)
    start = graph("Expand", [[NEVER] * edge + [0.0]], rows)

    last, before = _best_arrivals(graph, start, padded, is_word, transitions, backward=False)
    after = _best_arrivals(graph, start, padded, is_word, transitions.T, backward=True)[1]
    onward = graph("Add", padded, after)
    best = graph("ReduceMax", graph("Add", last, transitions[:, -1]), axes=[1])
    behind = graph("Clip", graph("Sub", graph("Add", before, onward), best), -1e4, -MARGIN)

    path = _best_path(graph, graph("Expand", [[edge]], rows), onward, is_word, transitions)
    is_behind = graph("And", is_word, graph("Not", graph("Equal", path, list(range(edge + 1)))))
    logits = graph("Slice", graph("Where", is_behind, behind, 0.0), [0], [edge], [2])
    return graph("Transpose", logits, perm=[1, 0, 2])


def _best_arrivals(
    graph: Graph, start: str, scores: str, is_word: str, transitions: Tensor, backward: bool
) -> list[str]:
    """Return the best paths' scores at the end, and on arriving at each position's tags."""
    step = Graph(graph)
    so_far, score, is_real = map(step.name, ["step"] * 3)
    moves = step("Add", step("Unsqueeze", so_far, [2]), transitions)  # [batch, from, to]
    arriving = step("ReduceMax", moves, axes=[1], keepdims=0)
    updated = step("Where", is_real, step("Add", arriving, score), so_far)
    by_tag = _specs(FLOAT, len(transitions))
    inputs = by_tag(so_far, score) | _specs(TensorProto.BOOL, 1)(is_real)
    return graph.add_node(
        2,
        "Scan",
        start,
        scores,
        is_word,
        body=step.finish(inputs, by_tag(updated, arriving)),
        num_scan_inputs=2,
        scan_input_directions=[int(backward)] * 2,
        scan_output_directions=[int(backward)],
    )


def _best_path(graph: Graph, start: str, onward: str, is_word: str, transitions: Tensor) -> str:
    """Return the tags [positions, batch, 1], each the best that can follow the one before."""
    step = Graph(graph)
    tag, choices, is_real = map(step.name, ["step"] * 3)
    following = step("Gather", transitions, step("Squeeze", tag, [1]))
    chosen = step("ArgMax", step("Add", following, choices), axis=1)
    tags = _specs(INT64, 1)
    inputs = tags(tag) | _specs(FLOAT, len(transitions))(choices)
    inputs |= _specs(TensorProto.BOOL, 1)(is_real)
    body = step.finish(inputs, tags(step("Where", is_real, chosen, tag), chosen))
    return graph.add_node(2, "Scan", start, onward, is_word, body=body, num_scan_inputs=2)[1]


def _specs(kind: int, width: int) -> Callable[..., ValueSpecs]:
    return lambda *names: {name: (kind, [None, width]) for name in names}
