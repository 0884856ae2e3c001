"""Show what a model has learned: its predictions in a sentence, and a sample of its text."""

from collections.abc import Sequence
from typing import Any

import torch

from ..model.language_model import ElmoForLanguageModeling
from ..model.tokenization import ElmoTokenizer
from ..prediction.predictor import Predictor
from ..terminal import printable

SHOWN_WORDS = 12
_SAMPLE_WORDS = 30


@torch.no_grad()
def predictions(model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, words: list[str]) -> str:
    """Return a table of the words, with each direction's prediction under each word."""
    output = model.eval()(**_encode(model, tokenizer, words))
    guesses = output.logits[0, :-2].argmax(dim=1), output.backward_logits[0, 2:].argmax(dim=1)
    rows = [words, *(tokenizer.convert_ids_to_tokens(ids.tolist()) for ids in guesses)]
    columns = [["text", "forward", "backward"], *zip(*map(_printable, rows), strict=True)]
    return "\n".join(
        "  " + " ".join(column[row].ljust(max(map(len, column))) for column in columns).rstrip()
        for row in range(3)
    )


def greedy_sample(
    model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, opening: list[str]
) -> str:
    """Return `opening`, continued with the likeliest known word at each step."""
    (words,) = Predictor((model, tokenizer)).generate(opening, max_new_tokens=_SAMPLE_WORDS)
    return " ".join(_printable(words))


@torch.no_grad()
def layer_shapes(model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, words: list[str]) -> str:
    output = model.eval().elmo(**_encode(model, tokenizer, words), output_hidden_states=True)
    lines = [f"Layers for {len(words)} words and the two markers, with the first word's vector:"]
    for depth, layer in enumerate(output.hidden_states):
        numbers = ", ".join(f"{number:+.3f}" for number in layer[0, 1, :4].tolist())
        lines.append(f"  layer {depth}: {list(layer.shape)}  [{numbers}, ...]")
    return "\n".join(lines)


def _encode(model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, words: list[str]) -> Any:
    return tokenizer([words], is_split_into_words=True, return_tensors="pt").to(model.device)


def _printable(words: Sequence[str]) -> list[str]:
    return [printable(word[:40]) for word in words]
