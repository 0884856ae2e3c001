"""How unexpected each word of a sentence is to the two directions."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from ..data.batching import BATCH_WORDS, plan_batches, read_ahead
from ..model.language_model import ElmoForLanguageModeling
from ..model.tokenization import ElmoTokenizer
from ..model.words import UNK_ID
from ..ops.cross_entropy import score_targets


@dataclass(frozen=True)
class Surprisals:
    """In bits, for a sentence that is read from a fresh state.

    Attributes:
        forward: Of each word, given those before it.
        backward: Of each word, given those after it.
        forward_total: Of the sentence: its words, and that it ends there.
        backward_total: Of its words, and that it starts there.
        unknown: Whether each word is outside the vocabulary, and so was scored as `<UNK>`.
    """

    words: list[str]
    forward: list[float]
    backward: list[float]
    forward_total: float
    backward_total: float
    unknown: list[bool]


def surprisals(
    model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, sentences: Iterable[list[str]]
) -> Iterator[Surprisals]:
    for group in read_ahead(sentences, BATCH_WORDS):
        results: dict[int, Surprisals] = {}
        for rows in plan_batches([len(words) + 2 for words in group]):
            scored = _score(model, tokenizer, [group[row] for row in rows])
            results.update(zip(rows, scored, strict=True))
        yield from map(results.pop, range(len(group)))


@torch.no_grad()
def _score(
    model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, sentences: list[list[str]]
) -> list[Surprisals]:
    batch = tokenizer(
        sentences, is_split_into_words=True, padding=True, padding_side="right", return_tensors="pt"
    ).to(model.device)
    ids, pairs = batch["input_ids"], batch["attention_mask"][:, 1:].bool()
    ahead, behind = model.elmo(**batch, output_hidden_states=True).hidden_states[-1].chunk(2, dim=2)
    # Each pair of neighbouring words gives one target in each direction.
    forward, _ = score_targets(model.forward_softmax, ahead[:, :-1][pairs], ids[:, 1:][pairs])
    backward, _ = score_targets(model.backward_softmax, behind[:, 1:][pairs], ids[:, :-1][pairs])
    bits = torch.stack([forward, backward]).cpu().double() / math.log(2)
    results = []
    for words, own, row in zip(
        sentences, bits.split([len(words) + 1 for words in sentences], dim=1), ids, strict=True
    ):
        forward_total, backward_total = own.sum(dim=1).tolist()
        each = own[0, :-1].tolist(), own[1, 1:].tolist()
        unknown = (row[1 : len(words) + 1] == UNK_ID).tolist()
        results.append(Surprisals(words, *each, forward_total, backward_total, unknown))
    return results
