"""Finds the words that best fit one position, given the context on both sides."""

import math

import torch

from ..model.language_model import ElmoForLanguageModeling
from ..model.tokenization import ElmoTokenizer
from ..model.words import MARKERS
from .surprisal import surprisals

_CANDIDATES = 100
_CONTEXT_WORDS = 50  # Each side is cut to this, as it is read again for every candidate.
_UNKNOWN_WORDS = ("<unk>",)  # Some tokenized corpora have this placeholder as a word.


@torch.no_grad()
def substitutes(
    model: ElmoForLanguageModeling,
    tokenizer: ElmoTokenizer,
    before: list[str],
    after: list[str],
    count: int,
) -> list[tuple[str, float]]:
    """Return the `count` best words, each with its probability among the candidates."""
    before, after = before[-_CONTEXT_WORDS:], after[:_CONTEXT_WORDS]
    # Neither direction's prediction for a position depends on the word there, so it is left blank.
    batch = tokenizer([[*before, "", *after]], is_split_into_words=True, return_tensors="pt")
    top = model.elmo(**batch.to(model.device), output_hidden_states=True).hidden_states[-1]
    forward, backward = top[0].chunk(2, dim=1)  # each [positions, projection_size]
    blank = len(before) + 1  # Position 0 is <S>.
    fit = model.forward_softmax(forward[blank - 1]) + model.backward_softmax(backward[blank + 1])
    fit[[*range(len(MARKERS)), *map(tokenizer.look_up, _UNKNOWN_WORDS)]] = -math.inf
    fit[len(tokenizer) :] = -math.inf  # A resized softmax may have more rows than words.
    best = fit.topk(min(max(count, _CANDIDATES), int(fit.isfinite().sum()))).indices
    words = tokenizer.convert_ids_to_tokens(best.tolist())

    # Adding the two directions counts a word's frequency twice, and neither has seen the other's
    # context. The whole sentence's probability has neither fault, so it ranks the candidates.
    scored = surprisals(model, tokenizer, ([*before, word, *after] for word in words))
    bits = [(each.forward_total + each.backward_total) / 2 for each in scored]
    probabilities = (-torch.tensor(bits, dtype=torch.float64) * math.log(2)).softmax(dim=0).tolist()
    return sorted(zip(words, probabilities, strict=True), key=lambda pair: -pair[1])[:count]
