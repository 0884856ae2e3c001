"""`ElmoConfig` holds the sizes and options of a model."""

import math
import os
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import PreTrainedConfig

from .errors import InputError
from .options import PRESETS, SOFTMAXES, check_limits, check_parameters
from .remote_code import MODEL_AUTO_MAP, SavesOwnCode, copy_code
from .spelling import BYTE_CHAR_VOCAB_SIZE, MIN_CHAR_VOCAB_SIZE, MIN_WORD_LENGTH
from .words import MARKERS

FORMAT_VERSION = 3
_TABLE_SIZES = {"rows", "size", "max_pieces"}


def _original_filters() -> list[list[int]]:
    return [[1, 32], [2, 32], [3, 64], [4, 128], [5, 256], [6, 512], [7, 1024]]


class ElmoConfig(SavesOwnCode, PreTrainedConfig):
    """The sizes and options of a model. The defaults are those of the paper's model.

    Each attribute is also a keyword-only argument.

    Attributes:
        vocab_size: `len(tokenizer)`. It sizes the word embedding and the softmax.
        vocab_padding: How many of those rows `resize_token_embeddings` added for no word.
        char_embedding_size: The width of a character's vector. None leaves the character CNN out.
        char_vocab_size: `tokenizer.char_vocab_size`.
        max_word_length: The tokenizer's. It counts a word's characters and two boundary marks.
        char_filters: The CNN's filters, as `[width, count]` pairs.
        char_activation: "relu" or "tanh".
        num_highways: The number of highway layers after the CNN.
        word_embedding_size: The width of a word embedding. None leaves it out.
        word_vectors: The `rows`, `size` and `max_pieces` of a frozen table that the token encoder
            reads beside the characters, or None. A compact table also has `code_bytes`.
            `elmo pretrain --word_vectors` sets it.
        token_projection: Project the token encoder's features to `projection_size`.
        num_hidden_layers: The number of LSTM layers in each direction.
        cell_size: The width of an LSTM's cell.
        projection_size: The width of an LSTM's input and output.
        lstm_projection: Project the LSTM's output. Without it, the two widths must be equal.
        cell_clip: The largest magnitude in a cell, or None.
        projection_clip: The largest magnitude in a projected output, or None.
        skip_connections: From the second LSTM layer on, add a layer's input to its output.
        dropout: The rate of dropout on each LSTM layer's input and on the top output.
        variational_dropout: Use one dropout mask for all the positions of a row.
        warm_start: Start texts from a state that is saved with the weights, and not from zero.
        mix_dropout: The rate of dropout on the mix.
        mix_layer_norm: Normalise each vector before mixing.
        mix_norm_by_sentence: Have `mix_layer_norm` take one mean and one variance over a whole
            sentence, as AllenNLP's `do_layer_norm` does for a sentence alone.
        mix_l2_penalty: The factor of the penalty on the mix's weights, which a task's loss has.
        softmax: "full", "sampled" or "adaptive".
        num_negatives: The number of words that a sampled softmax draws.
        adaptive_cutoffs: The ids at which the clusters of an adaptive softmax start.
        share_softmax: Use one softmax for both directions.
        head_size: The width of each direction of a task head's BiLSTM.
        head_lstm_layers: The number of those BiLSTM layers.
        head_dropout: The rate of dropout in a task head.
        head_input_layer: The one layer that a task head reads. None gives it a mix of all.
        head_word_vectors: The same sizes for a table that only a task head reads, beside the mix.
        share_word_vectors: Let a task head read the token encoder's table beside the mix too.
        use_crf: Give a tagger a conditional random field.
        freeze_bilm: Train only the task head.
        provenance: Where the weights came from. The model card is written from it.

    Examples:
        >>> from modeling_elmo import ElmoConfig
        >>> ElmoConfig().hidden_size
        1024
        >>> ElmoConfig.from_preset("small", num_hidden_layers=3).hidden_size
        256
    """

    model_type = "elmo"
    keys_to_ignore_at_inference = ["state", "hidden_states"]  # noqa: RUF012

    if TYPE_CHECKING:
        num_labels: int = 2  # The base class has this property, but types it as optional.

    format_version: int = 1
    vocab_size: int = len(MARKERS)
    vocab_padding: int = 0

    # Token encoder
    char_embedding_size: int | None = 16
    char_vocab_size: int = BYTE_CHAR_VOCAB_SIZE
    max_word_length: int = 50
    char_filters: list[list[int]] = field(default_factory=_original_filters)
    char_activation: str = "relu"
    num_highways: int = 2
    word_embedding_size: int | None = None
    word_vectors: dict[str, int] | None = None
    token_projection: bool = True

    # biLM
    num_hidden_layers: int = 2
    cell_size: int = 4096
    projection_size: int = 512
    lstm_projection: bool = True
    cell_clip: float | None = 3.0
    projection_clip: float | None = 3.0
    skip_connections: bool = True
    dropout: float = 0.1
    variational_dropout: bool = False
    warm_start: bool = False

    # ScalarMix
    mix_dropout: float = 0.0
    mix_layer_norm: bool = False
    mix_norm_by_sentence: bool = False
    mix_l2_penalty: float = 0.0

    # Language model
    softmax: str = "full"
    num_negatives: int = 8192
    adaptive_cutoffs: list[int] = field(default_factory=lambda: [2000, 10_000, 50_000])
    share_softmax: bool = True

    # Task heads
    head_size: int = 128
    head_lstm_layers: int = 1
    head_dropout: float = 0.3
    head_input_layer: int | None = None
    head_word_vectors: dict[str, int] | None = None
    share_word_vectors: bool = False
    use_crf: bool = False
    freeze_bilm: bool = False

    provenance: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        check_limits(kwargs)  # transformers names each of `num_labels` labels at once.
        super().__post_init__(**kwargs)
        self.check()

    @classmethod
    def from_preset(cls, name: str, **options: Any) -> "ElmoConfig":
        """Start from `original`, `medium`, `small` or `tiny`, and change the given options."""
        if name not in PRESETS:
            raise InputError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
        config = cls(**{**PRESETS[name], **options})
        config.char_filters = list(map(list, config.char_filters))  # The preset's is shared.
        return config

    # Derived sizes are properties, because from_pretrained(x=...) sets options after __init__.
    @property
    def hidden_size(self) -> int:
        """The width of every output vector: both directions side by side."""
        return 2 * self.projection_size

    @hidden_size.setter
    def hidden_size(self, value: int) -> None:
        if value != self.hidden_size:
            raise InputError("hidden_size is twice projection_size. Set projection_size instead.")

    @property
    def token_feature_size(self) -> int:
        """The width of the token encoder's features, before its projection."""
        filters = sum(count for _, count in self.char_filters) if self.char_embedding_size else 0
        frozen = self.word_vectors["size"] if self.word_vectors else 0
        return (self.word_embedding_size or 0) + filters + frozen

    @property
    def char_ids_width(self) -> int:
        """The width of `char_ids`: a word's characters, then its rows in each table of vectors."""
        tables = filter(None, [self.word_vectors, self.head_word_vectors])
        return self.max_word_length + sum(table["max_pieces"] for table in tables)

    @property
    def head_vector_size(self) -> int:
        """The width of the word vectors that a task head reads beside the mix."""
        tables = self.word_vectors if self.share_word_vectors else None, self.head_word_vectors
        return sum(table["size"] for table in tables if table)

    def check(self) -> None:
        """Raise `InputError` unless a model can be built from these options."""
        self._check_whole("format_version", 1)
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This model has format version {self.format_version}, and this modeling_elmo "
                f"reads up to {FORMAT_VERSION}. Upgrade modeling_elmo."
            )
        check_limits(vars(self))
        self._check_each_option()
        self._check_combinations()
        check_parameters(self)

    def _check_each_option(self) -> None:
        for name in ("num_hidden_layers", "cell_size", "projection_size", "num_negatives"):
            self._check_whole(name, 1)
        self._check_whole("vocab_size", len(MARKERS))
        self._check_whole("char_vocab_size", MIN_CHAR_VOCAB_SIZE)
        self._check_whole("max_word_length", MIN_WORD_LENGTH)
        self._check_whole("num_highways", 0)
        self._check_whole("vocab_padding", 0)
        self._check_whole("head_size", 1)
        self._check_whole("head_lstm_layers", 0)
        only, top = self.head_input_layer, self.num_hidden_layers
        is_layer = only is None or (type(only) is int and 0 <= only <= top)
        self._require("head_input_layer", is_layer, f"from 0 to {top}, or None")
        for name in ("char_embedding_size", "word_embedding_size"):
            if getattr(self, name) is not None:
                self._check_whole(name, 1)
        for name in ("word_vectors", "head_word_vectors"):
            table = getattr(self, name)
            self._require(name, table is None or _is_table(table), "set by --word_vectors, or None")
        for name in ("cell_clip", "projection_clip"):
            clip = getattr(self, name)
            self._require(name, clip is None or (_is_number(clip) and clip > 0), "above 0, or None")
        for name in ("dropout", "mix_dropout", "head_dropout"):
            rate = getattr(self, name)
            self._require(name, _is_number(rate) and 0 <= rate < 1, "at least 0 and below 1")
        penalty = self.mix_l2_penalty
        self._require("mix_l2_penalty", _is_number(penalty) and penalty >= 0, "at least 0")
        for name in (
            "token_projection",
            "lstm_projection",
            "skip_connections",
            "variational_dropout",
            "warm_start",
            "mix_layer_norm",
            "mix_norm_by_sentence",
            "share_softmax",
            "share_word_vectors",
            "use_crf",
            "freeze_bilm",
        ):
            self._require(name, isinstance(getattr(self, name), bool), "True or False")
        self._require("char_activation", self.char_activation in ("relu", "tanh"), "relu or tanh")
        self._require("softmax", self.softmax in SOFTMAXES, " or ".join(SOFTMAXES))
        self._require(
            "adaptive_cutoffs",
            _are_cutoffs(self.adaptive_cutoffs),
            "a rising list of whole numbers above 0",
        )
        self._require(
            "char_filters",
            self.char_embedding_size is None or _are_filters(self.char_filters),
            "a list of [width, count] pairs of whole numbers above 0",
        )

    def _check_combinations(self) -> None:
        if self.char_embedding_size is None and self.word_embedding_size is None:
            raise InputError(
                "The model would have no input. Set char_embedding_size, word_embedding_size "
                "or both."
            )
        if self.char_embedding_size is None and self.word_vectors:
            raise InputError("Word vectors go beside the characters. Set char_embedding_size.")
        if self.char_embedding_size is not None:
            widest = max(width for width, _ in self.char_filters)
            self._require(
                "max_word_length",
                self.max_word_length >= widest,
                f"at least {widest}, the widest of char_filters",
            )
        if not self.token_projection:
            self._require(
                "projection_size",
                self.projection_size == self.token_feature_size,
                f"{self.token_feature_size}, the token encoder's width, without token_projection",
            )
        if not self.lstm_projection:
            self._require(
                "cell_size",
                self.cell_size == self.projection_size,
                f"{self.projection_size}, the projection_size, without lstm_projection",
            )

    def _check_whole(self, name: str, least: int) -> None:
        value = getattr(self, name)
        self._require(name, type(value) is int and value >= least, f"a whole number from {least}")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"{name} is {getattr(self, name)!r}, but must be {wanted}.")

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any
    ) -> None:
        """Save config.json, and the code that its `auto_map` names."""
        self.check()  # A folder that would not load must never be written.
        self.format_version = FORMAT_VERSION
        copy_code(save_directory)
        # A user's subclass may have just added itself. Entries whose file is not here are stale.
        present = {
            auto_class: target
            for auto_class, target in getattr(self, "auto_map", {}).items()
            if Path(save_directory, f"{target.partition('.')[0]}.py").is_file()
        }
        self.auto_map = {**MODEL_AUTO_MAP, **present}
        super().save_pretrained(os.fspath(save_directory), push_to_hub, **kwargs)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_table(sizes: object) -> bool:
    return (
        isinstance(sizes, dict)
        and sizes.keys() - {"code_bytes"} == _TABLE_SIZES
        and all(type(size) is int and size > 0 for size in sizes.values())
        and sizes.get("code_bytes", 1) <= sizes["size"]
    )


def _are_cutoffs(cutoffs: object) -> bool:
    return (
        isinstance(cutoffs, list | tuple)
        and all(type(cutoff) is int and cutoff > 0 for cutoff in cutoffs)
        and list(cutoffs) == sorted(set(cutoffs))
    )


def _are_filters(filters: object) -> bool:
    return (
        isinstance(filters, list | tuple)
        and len(filters) > 0
        and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in filters)
        and all(type(size) is int and size > 0 for pair in filters for size in pair)
    )
