"""The values that a model's options may have. Help lists them, so this file imports no torch."""

from typing import Any

from .errors import InputError, require_extra

IMPLEMENTATIONS = ("auto", "torch", "triton", "plain")
SOFTMAXES = ("full", "sampled", "adaptive")
HEAD_OPTIONS = {
    *("head_size", "head_lstm_layers", "head_dropout", "head_input_layer"),
    *("use_crf", "freeze_bilm"),
}

PRESETS: dict[str, dict[str, Any]] = {
    "original": {},
    "medium": {"num_highways": 1, "cell_size": 2048, "projection_size": 256},
    "small": {"num_highways": 1, "cell_size": 1024, "projection_size": 128},
    "tiny": {
        "char_filters": [[1, 16], [2, 32], [3, 48], [4, 64], [5, 96]],
        "num_highways": 1,
        "cell_size": 256,
        "projection_size": 64,
    },
}


def label_names(config: Any) -> list[str]:
    """Return the labels of any task model's config, in the order of its logits."""
    return [str(config.id2label[number]) for number in range(config.num_labels)]


def problem_type_of(config: Any) -> str:
    """Return what any task model predicts. As in transformers, one label means a number."""
    unstated = "regression" if config.num_labels == 1 else "single_label_classification"
    return config.problem_type or unstated


def check_implementation(name: str) -> None:
    if name not in IMPLEMENTATIONS:
        raise InputError(
            f"implementation is {name!r}, but must be one of {', '.join(IMPLEMENTATIONS)}."
        )
    if name == "triton":
        require_extra("triton", "triton", "The triton implementation")
