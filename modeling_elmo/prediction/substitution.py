"""The words that fit one position best, given both of its sides."""

import math

import torch

from ..model.language_model import ElmoForLanguageModeling
from ..model.tokenization import ElmoTokenizer
from ..model.words import MARKERS
from .surprisal import surprisals

_CANDIDATES = 100
_CONTEXT_WORDS = 50  # on each side. Every candidate costs a reading of them.
_UNKNOWN_WORDS = ("<unk>",)  # as tokenized corpora write theirs


@torch.no_grad()
def substitutes(
    model: ElmoForLanguageModeling,
    tokenizer: ElmoTokenizer,
    before: list[str],
    after: list[str],
    count: int,
) -> list[tuple[str, float]]:
    """The best words, each with its share of the candidates' probability."""
    before, after = before[-_CONTEXT_WORDS:], after[:_CONTEXT_WORDS]
    # Neither direction's guess for a position depends on what stands there.
    batch = tokenizer([[*before, "", *after]], is_split_into_words=True, return_tensors="pt")
    top = model.elmo(**batch.to(model.device), output_hidden_states=True).hidden_states[-1]
    ahead, behind = top[0].chunk(2, dim=1)
    fit = model.forward_softmax(ahead[len(before)]) + model.backward_softmax(
        behind[len(before) + 2]
    )
    fit[[*range(len(MARKERS)), *map(tokenizer.look_up, _UNKNOWN_WORDS)]] = -math.inf
    fit[len(tokenizer) :] = -math.inf  # A resized softmax may have rows for no word.
    best = fit.topk(min(max(count, _CANDIDATES), int(fit.isfinite().sum()))).indices
    words = tokenizer.convert_ids_to_tokens(best.tolist())

    # That product counts a word's frequency twice, and neither side has seen the other. The whole
    # sentence's probability has neither fault, so it decides among the candidates.
    scored = surprisals(model, tokenizer, ([*before, word, *after] for word in words))
    bits = torch.tensor(
        [(s.forward_total + s.backward_total) / 2 for s in scored], dtype=torch.float64
    )
    shares = (-bits * math.log(2)).softmax(dim=0).tolist()
    return sorted(zip(words, shares, strict=True), key=lambda pair: -pair[1])[:count]
