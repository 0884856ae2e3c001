"""bilm-tf checkpoints, the format of AllenNLP's, NLPL's and SeqVec's models."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from ..core.base_model import ElmoModel
from ..core.card import record_provenance
from ..core.configuration import ElmoConfig
from ..core.errors import InputError
from ..core.tokenization import ElmoTokenizer
from ..core.words import MARKERS, PAD
from ..data.text_files import read_lines
from .bilm_tf_options import read_options
from .hdf5_weights import Hdf5Weights, open_weights

NamedTensors = Iterator[tuple[str, Tensor]]


def read_bilm_tf(folder: Path) -> tuple[ElmoModel, ElmoTokenizer]:
    options_path = _find_one(folder, "options.json", ["*options.json"])
    weights_path = _find_one(folder, "HDF5 weights", ["*weights*.hdf5", "*.hdf5", "*.h5"])
    config = read_options(options_path)
    words = None
    if config.word_embedding_size:
        words = _read_vocabulary(_find_one(folder, "vocab.txt", ["*vocab*.txt"]))
    tokenizer = ElmoTokenizer(words or (), max_word_length=config.max_word_length)
    config.vocab_size = len(tokenizer)

    with open_weights(weights_path, options_path) as weights:
        tensors = dict(_lstms(weights, config))
        if words is None:
            tensors.update(_character_encoder(weights, config))
        else:
            table = torch.zeros(config.vocab_size, config.projection_size)
            ids = tokenizer.convert_tokens_to_ids(words)  # ours put the markers first
            table[ids] = weights.take("embedding", len(words), config.projection_size)
            tensors["token_encoder.word_embedding.weight"] = table
        weights.check_all_taken()
    tensors["scalar_mix.weights"] = torch.zeros(config.num_hidden_layers + 1)
    tensors["scalar_mix.gamma"] = torch.ones(1)

    with torch.device("meta"):
        model = ElmoModel(config)
    model.load_state_dict({name: t.contiguous() for name, t in tensors.items()}, assign=True)
    record_provenance(
        model,
        "Converted from a bilm-tf checkpoint. Those files do not record the training text, the "
        "licence or any figures: see their publisher for these. They hold no softmax, and the "
        "layer mix is untrained, so it is the mean of the layers.",
        source={
            "folder": folder.resolve().name,
            "options": options_path.name,
            "weights": weights_path.name,
        },
    )
    return model.eval(), tokenizer


def _find_one(folder: Path, what: str, patterns: list[str]) -> Path:
    """The file that fits the first pattern that any file fits."""
    # Hidden files include the "._weights.hdf5" that macOS leaves. The softmax is a file apart.
    files = [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith(".") and "softmax" not in path.name.lower()
    ]
    for pattern in patterns:
        found = [path for path in files if Path(path.name.lower()).match(pattern)]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{folder} holds both {found[0].name} and {found[1].name}. Put each model's files "
                "in a folder of their own."
            )
    raise InputError(f"{folder} has no {what}. Put all of the checkpoint's files in this folder.")


def _read_vocabulary(path: Path) -> list[str]:
    """The words in the order of the embedding's rows."""
    lines: dict[str, int] = {}
    for number, line in read_lines(path):
        word = line.strip()
        if word == "!!!MAXTERMID":  # bilm-tf gives this line no row
            continue
        if word in lines or word == PAD:
            raise InputError(
                f"{path}, line {number}: {word!r} is already a word. Give this row another name."
            )
        lines[word] = number
    if missing := [marker for marker in MARKERS if marker != PAD and marker not in lines]:
        raise InputError(f"{path} has no {missing[0]}. Use the vocabulary of these weights.")
    return list(lines)


def _linear(
    ours: str, weights: Hdf5Weights, theirs: str, inputs: int, outputs: int
) -> NamedTensors:
    yield f"{ours}.weight", weights.take(theirs.format("W"), inputs, outputs).T
    yield f"{ours}.bias", weights.take(theirs.format("b"), outputs)


def _character_encoder(weights: Hdf5Weights, config: ElmoConfig) -> NamedTensors:
    cnn, size, features = (
        "token_encoder.char_cnn",
        config.char_embedding_size,
        config.token_feature_size,
    )
    assert size is not None
    characters = weights.take("char_embed", config.char_vocab_size - 1, size)
    yield f"{cnn}.embedding.weight", torch.cat([torch.zeros(1, size), characters])  # 0 is padding
    for i, (width, count) in enumerate(config.char_filters):
        kernel = weights.take(f"CNN/W_cnn_{i}", 1, width, size, count)
        yield f"{cnn}.convolutions.{i}.weight", kernel[0].permute(2, 1, 0)  # [count, size, width]
        yield f"{cnn}.convolutions.{i}.bias", weights.take(f"CNN/b_cnn_{i}", count)
    for i in range(config.num_highways):
        # Despite its name, "carry" is the share of the transform.
        for ours, theirs in (("transform", "transform"), ("gate", "carry")):
            name = f"CNN_high_{i}/{{}}_{theirs}"
            yield from _linear(f"{cnn}.highways.{i}.{ours}", weights, name, features, features)
    if config.token_projection:
        yield from _linear(
            "token_encoder.projection",
            weights,
            "CNN_proj/{}_proj",
            features,
            config.projection_size,
        )


def _lstms(weights: Hdf5Weights, config: ElmoConfig) -> NamedTensors:
    size, cells = config.projection_size, config.cell_size
    for direction, stack in enumerate(("forward_stack", "backward_stack")):
        for depth in range(config.num_hidden_layers):
            ours = f"bilm.{stack}.layers.{depth}"
            theirs = f"RNN_{direction}/RNN/MultiRNNCell/Cell{depth}/LSTMCell"
            lone = f"RNN_{direction}/RNN/LSTMCell"
            if f"{lone}/W_0" in weights:
                theirs = lone  # a single layer is not wrapped in a MultiRNNCell
            kernel = _reorder_gates(weights.take(f"{theirs}/W_0", 2 * size, 4 * cells).T)
            bias = _reorder_gates(weights.take(f"{theirs}/B", 4 * cells))
            bias[cells : 2 * cells] += 1  # TensorFlow adds this to the forget gate at run time
            yield f"{ours}.input_gates.weight", kernel[:, :size]
            yield f"{ours}.input_gates.bias", bias
            yield f"{ours}.state_gates.weight", kernel[:, size:]
            if config.lstm_projection:
                yield f"{ours}.projection.weight", weights.take(f"{theirs}/W_P_0", cells, size).T


def _reorder_gates(rows: Tensor) -> Tensor:
    """From TensorFlow's order to PyTorch's."""
    write, candidate, forget, show = rows.chunk(4)
    return torch.cat([write, forget, candidate, show])
