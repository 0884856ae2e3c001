"""`Predictor`: sentences in, and words or surprisals out."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..data.formats.sentences import GivenSentence, word_lists
from ..loading import Source, import_checkpoint
from ..model.errors import InputError
from ..model.language_model import NO_SOFTMAX
from ..model.tokenization import ElmoTokenizer
from ..model.words import BOS_ID, EOS_ID, PAD_ID
from ..ops.devices import Device, check_device
from .options import BLANK, NEW_WORDS
from .substitution import substitutes
from .surprisal import Surprisals, surprisals


class Predictor:
    """A sentence is a string, which the tokenizer's rule cuts, or a list of words.

    Args:
        source: Anything that `import_checkpoint` takes, if it has a softmax, or a language model
            and its tokenizer as a pair. That model is put in evaluation mode, and is not copied.
        device: A PyTorch device. None leaves the model where it is, which is the CPU once loaded.
    """

    def __init__(
        self, source: Source | tuple[Any, ElmoTokenizer], device: Device | None = None
    ) -> None:
        if device is not None:
            check_device(device)
        pair: Any = source
        if not (isinstance(source, tuple | list) and source and hasattr(source[0], "forward")):
            pair = import_checkpoint(pair)
        self.model, self.tokenizer = pair
        if not hasattr(self.model, "softmaxes"):
            raise InputError(NO_SOFTMAX.replace("this", "This", 1))
        self.model.to(device).eval()

    def generate(
        self, prompt: GivenSentence = "", backward: bool = False, **options: Any
    ) -> list[list[str]]:
        """The prompt's words and new ones after them, or with `backward` before them.

        `options` are those of transformers' `generate`, such as `num_beams` or `do_sample`. There
        is one list of words for each of `num_return_sequences`.
        """
        words = self._words(prompt)
        batch = self.tokenizer([words], is_split_into_words=True, return_tensors="pt")
        if "max_length" not in options:
            options.setdefault("max_new_tokens", NEW_WORDS)
        sequences = self.model.generate(
            **batch.to(self.model.device),
            direction="backward" if backward else "forward",
            tokenizer=self.tokenizer,
            **{**options, "return_dict_in_generate": False},
        )
        given, results = len(words) + 2, []
        for ids in sequences[:, :-given] if backward else sequences[:, given:]:
            is_word = ~torch.isin(ids, ids.new_tensor([PAD_ID, BOS_ID, EOS_ID]))
            new = self.tokenizer.convert_ids_to_tokens(ids[is_word].tolist())
            results.append([*new, *words] if backward else [*words, *new])
        return results

    def score(self, sentences: Iterable[GivenSentence]) -> list[Surprisals]:
        """Each sentence's and word's surprisal in both directions."""
        return list(self.score_lazily(sentences))

    def score_lazily(self, sentences: Iterable[GivenSentence]) -> Iterator[Surprisals]:
        """Like `score`, reading only one batch ahead."""
        lists = word_lists(sentences, self.tokenizer.word_splitting)
        return surprisals(self.model, self.tokenizer, lists)

    def substitute(
        self, sentence: GivenSentence, word: str | int = BLANK, top_k: int = 10
    ) -> list[tuple[str, float]]:
        """The best words to put in the place of one, each with its share of the probability.

        `word` is a word that the sentence has once, or a position from 0.
        """
        words = self._words(sentence)
        if top_k < 1:
            raise InputError(f"top_k is {top_k}, but must be 1 or more.")
        if isinstance(word, str):
            if words.count(word) != 1:
                raise InputError(
                    f"The sentence has the word {word!r} {words.count(word)} times. Write {BLANK} "
                    "once, between spaces, where the new word should go."
                )
            word = words.index(word)
        if not 0 <= word < len(words):
            raise InputError(f"There is no position {word} in {len(words)} words. Count from 0.")
        return substitutes(self.model, self.tokenizer, words[:word], words[word + 1 :], top_k)

    def _words(self, sentence: GivenSentence) -> list[str]:
        return next(word_lists([sentence], self.tokenizer.word_splitting))
