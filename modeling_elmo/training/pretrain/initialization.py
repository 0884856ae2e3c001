"""Build the model and tokenizer for step 0, from scratch or by adapting trained ones."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...convert.weight_files import ModelAndTokenizer
from ...convert.word_vectors.table import WordTable
from ...data.corpus.storage import Corpus
from ...data.corpus.vocabulary import frequent_characters, frequent_words, given_words
from ...data.corpus.writer import Preprocessing
from ...model.configuration import ElmoConfig
from ...model.errors import InputError
from ...model.language_model import ElmoForLanguageModeling
from ...model.softmax import AdaptiveSoftmax
from ...model.tokenization import ElmoTokenizer
from ...model.words import MARKERS
from ..memory import check_fits
from .settings import PretrainingSettings

_SPELLING_OPTIONS = ("max_word_length", "characters", "markers", "cut_before_lookup")
_EMBEDDING = "token_encoder.word_embedding.weight"
_FROZEN_VECTORS = "token_encoder.frozen_vectors"
_PROJECTION = "token_encoder.projection.weight"


def keeps_vocabulary(settings: PretrainingSettings, start: ModelAndTokenizer | None) -> bool:
    is_replaced = settings.new_vocabulary or settings.vocab_file is not None
    return start is not None and len(start[1]) > len(MARKERS) and not is_replaced


def starting_tokenizer(
    settings: PretrainingSettings,
    corpus: Corpus,
    preprocessing: Preprocessing,
    config: ElmoConfig,
    start: ModelAndTokenizer | None,
    table: WordTable | None,
) -> ElmoTokenizer:
    options: dict[str, Any] = {"max_word_length": config.max_word_length, "markers": MARKERS}
    if start is not None:
        options = {name: start[1].init_kwargs[name] for name in _SPELLING_OPTIONS}
    elif settings.spelling == "characters":
        options["characters"] = frequent_characters(corpus, settings.min_count)

    words: Any
    if settings.vocab_file is not None:
        words = given_words(settings.vocab_file, corpus)
    elif start is not None and keeps_vocabulary(settings, start):
        words = start[1].get_vocab()
    else:
        size = settings.max_vocab_size
        words = frequent_words(corpus, settings.min_count, size, options["markers"])
    tokenizer = ElmoTokenizer(
        words, preprocessing.word_splitting, do_lower_case=preprocessing.lower_case, **options
    )
    pieces = table.pieces if table else start and start[1]._pieces.get("word_pieces")
    return tokenizer._with_pieces(word_pieces=pieces) if pieces else tokenizer


def check_config(settings: PretrainingSettings, config: ElmoConfig) -> None:
    """Raise if such a model cannot be trained. This can be asked before its words are known."""
    is_tieable = (
        config.word_embedding_size == config.projection_size and config.softmax != "sampled"
    )
    if settings.tie_word_embedding and not is_tieable:
        raise InputError(
            "--tie_word_embedding needs a full or adaptive softmax, and a word_embedding_size of "
            f"{config.projection_size}, the projection_size. Set them, or --no_tie_word_embedding."
        )
    check_fits(ElmoForLanguageModeling, config, settings.device)


def starting_model(
    settings: PretrainingSettings,
    tokenizer: ElmoTokenizer,
    target_counts: NDArray[np.int64],
    config: ElmoConfig,
    start: ModelAndTokenizer | None,
    table: WordTable | None,
) -> ElmoForLanguageModeling:
    """Build a model from `config`, or copy `start`, with its softmax too if that still fits."""
    if start is not None:
        config = copy.deepcopy(start[0].config)
        # A stored warm-start state is dropped, as training changes the weights that it came from.
        config.update({**settings.config_options(), "warm_start": False, "vocab_padding": 0})
        config.dtype, config.head_word_vectors = torch.float32, None
    if table is not None:
        config.word_vectors, config.share_word_vectors = table.shape, True
    config.vocab_size, config.char_vocab_size = len(tokenizer), tokenizer.char_vocab_size
    check_config(settings, config)

    torch.manual_seed(settings.seed)
    model = ElmoForLanguageModeling(config)
    counts = torch.from_numpy(target_counts)
    if config.share_softmax:
        start_from_counts(model.forward_softmax, counts.sum(dim=0))
    else:
        start_from_counts(model.forward_softmax, counts[0])
        start_from_counts(model.backward_softmax, counts[1])
    if start is not None:
        _copy_weights(*start, model, tokenizer)
    if table is not None:
        model.elmo.get_submodule(_FROZEN_VECTORS).load_state_dict(table.weights)
    return model


@torch.no_grad()
def start_from_counts(softmax: Any, counts: torch.Tensor) -> None:
    """Start a softmax near the unigram model, so that no step is spent on learning that."""
    if isinstance(softmax, AdaptiveSoftmax):
        frequent, *clusters = counts.tensor_split(softmax.bounds[:-1])
        start_from_counts(softmax.head, torch.cat([frequent, *(c.sum()[None] for c in clusters)]))
        for tail, cluster in zip(softmax.tails, clusters, strict=True):
            start_from_counts(tail, cluster)
    else:
        smoothed = counts.double() + 1
        softmax.output.bias.copy_((smoothed / smoothed.sum()).log())


def _copy_weights(
    old: Any, old_tokenizer: ElmoTokenizer, model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer
) -> None:
    has_same_words = old_tokenizer.get_vocab() == tokenizer.get_vocab()
    weights = old.base_model.state_dict()
    if _EMBEDDING in weights:  # A new word starts as <UNK>.
        words = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        rows = range(len(words)) if has_same_words else map(old_tokenizer.look_up, words)
        weights[_EMBEDDING] = weights[_EMBEDDING][list(rows)]
    if (table := model.config.word_vectors) and not old.config.word_vectors:
        # New word vectors start with no say, so the model begins as the one that was trained.
        weights |= model.elmo.get_submodule(_FROZEN_VECTORS).state_dict(
            prefix=f"{_FROZEN_VECTORS}."
        )
        weights[_PROJECTION] = torch.nn.functional.pad(weights[_PROJECTION], (0, table["size"]))
    model.elmo.load_state_dict({name: weights[name] for name in model.elmo.state_dict()})
    if has_same_words and isinstance(old, ElmoForLanguageModeling):
        if old.config.vocab_padding:
            old.resize_token_embeddings(len(tokenizer))
        for softmax, trained in (
            (model.backward_softmax, old.backward_softmax),
            (model.forward_softmax, old.forward_softmax),
        ):
            if _shapes(softmax) == _shapes(trained):
                softmax.load_state_dict(trained.state_dict())


def _shapes(module: torch.nn.Module) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in module.named_parameters()}
