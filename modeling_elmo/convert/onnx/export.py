"""Exports a model as one ONNX graph.

The graph is written operator by operator. Tracing would unroll the LSTMs at the traced length, and
fix the grouping of words that the fast paths choose from the data.
"""

import inspect
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from ...model.errors import InputError
from ...ops.dispatch import is_unedited
from ...tasks.base import Task
from .graph import FLOAT, INT64, Graph, ValueSpecs
from .heads import Encoded, add_head
from .layers import bilm_layers, masked_mean, mix, token_vectors, word_mask

_OPSET, _IR_VERSION = 17, 8
_MAX_WEIGHT_BYTES = 2**31 - 2**24  # One protobuf message holds at most 2 GiB.


def export_onnx(model: Any, path: Path, task: Task | None = None, int8: bool = False) -> None:
    """Write a graph from the tokenizer's arrays. Without a `task`, `model` is an `ElmoModel`."""
    elmo, config, graph = model.base_model, model.config, Graph(int8=int8)
    if not is_unedited(Path(inspect.getfile(type(elmo))).parent):
        raise InputError(
            "The model's code is edited, and the ONNX graph would not follow the edit. Undo it, or "
            "make the same change in convert/onnx/ and ops/, as CONTRIBUTING.md describes."
        )
    if sum(4 * weight.numel() for weight in model.parameters()) > _MAX_WEIGHT_BYTES:
        raise InputError("One ONNX file cannot hold this model's 2 GiB of weights.")
    inputs: ValueSpecs = {}
    if config.word_embedding_size:
        inputs["input_ids"] = INT64, ["batch", "positions"]
    if config.char_embedding_size or (task and config.head_word_vectors):
        inputs["char_ids"] = INT64, ["batch", "positions", config.char_ids_width]

    def mask_input(name: str) -> str:
        inputs[name] = INT64, ["batch", "positions"]
        return graph("Unsqueeze", graph("Cast", name, to=TensorProto.BOOL), [2])

    mask = mask_input("attention_mask")
    is_second = mask_input("token_type_ids") if task and task.layout.num_texts > 1 else None
    layers = bilm_layers(graph, elmo.bilm, token_vectors(graph, elmo), mask, is_second)
    depths = getattr(model, model.head_name).encoder.mixed if task else range(len(layers))
    chosen = [layers[depth] for depth in depths]
    mixed = mix(graph, model.scalar_mix, chosen, config.hidden_size, mask, is_second)
    is_word = word_mask(graph, elmo, mask)

    graph.rename(mixed, "last_hidden_state")
    graph.rename(masked_mean(graph, mixed, is_word), "pooler_output")
    stacked = graph("Concat", *(graph("Unsqueeze", layer, [0]) for layer in layers), axis=0)
    graph.rename(stacked, "hidden_states")
    outputs: ValueSpecs = {
        "last_hidden_state": (FLOAT, ["batch", "positions", config.hidden_size]),
        "pooler_output": (FLOAT, ["batch", config.hidden_size]),
        "hidden_states": (FLOAT, [len(layers), "batch", "positions", config.hidden_size]),
    }
    if task:
        outputs |= add_head(graph, model, Encoded(mixed, layers[0], mask, is_word, is_second))
    proto = helper.make_model(
        graph.finish(inputs, outputs),
        producer_name="modeling_elmo",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    onnx.save_model(proto, path, format="protobuf")
