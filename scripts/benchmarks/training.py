"""Time training steps (forward, backward, update) beside the same model on AllenNLP's modules.

Both start from the same weights, and get the same rows, softmax and AdamW, without dropout. So
their losses should agree. The softmax has 8,192 outputs, as many as the paper's sampled one.
"""

import argparse
import copy
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import allennlp_peer
import machine
import torch
from random_checkpoint import preset_options, write_random_checkpoint
from texts import read_sentences, windows
from torch import Tensor, nn

from modeling_elmo import ElmoForLanguageModeling, ElmoTokenizer, import_checkpoint
from modeling_elmo.model.options import IMPLEMENTATIONS, PRESETS
from modeling_elmo.ops.devices import HALVES

_VOCABULARY = 8192
_UNTIMED_STEPS = 3  # in which kernels are built and graphs recorded


class AllenNlpLanguageModel(nn.Module):
    def __init__(self, folder: Path, softmax: nn.Module) -> None:
        super().__init__()
        files = str(folder / "options.json"), str(folder / "weights.hdf5")
        self.bilm = allennlp_peer.load()._ElmoBiLm(*files, requires_grad=True)
        self.softmax = softmax

    def forward(self, char_ids: Tensor, labels: Tensor, **_: Any) -> dict[str, Tensor]:
        self.bilm._elmo_lstm.reset_states()
        top = self.bilm(char_ids[:, 1:-1])["activations"][-1]  # it adds the markers itself
        ahead, behind = top.chunk(2, dim=2)
        logits = self.softmax(torch.cat([ahead[:, :-1], behind[:, 1:]]).flatten(0, 1))
        targets = torch.cat([labels[:, 1:], labels[:, :-1]]).flatten()
        return {"loss": nn.functional.cross_entropy(logits, targets)}


def build_models(preset: str) -> tuple[AllenNlpLanguageModel, ElmoForLanguageModeling]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_random_checkpoint(folder, preset_options(preset))
        encoder = import_checkpoint(folder)[0]
        config = encoder.config
        config.vocab_size, config.dropout = _VOCABULARY, 0.0
        ours = ElmoForLanguageModeling(config)
        ours.elmo.load_state_dict(encoder.state_dict())
        return AllenNlpLanguageModel(folder, copy.deepcopy(ours.forward_softmax.output)), ours


def stepper(model: nn.Module, device: str, precision: str) -> Callable[..., None]:
    model.to(device).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)

    def step(batch: dict[str, Tensor], losses: list[Tensor]) -> None:
        kind = torch.device(device).type
        with torch.autocast(kind, HALVES.get(precision), precision in HALVES):
            loss = model(**batch, labels=batch["input_ids"])["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    return step


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--text_file", type=Path, help="a tokenized sentence a line (default: Python's manual)")
    add("--preset", choices=PRESETS, default="small")
    add("--rows", type=int, default=128)
    add("--words", type=int, default=20, help="in a row")
    add("--steps", type=int, default=10)
    add("--device", default="cpu")
    add("--precision", choices=["fp32", "bf16"], default="fp32", help="of both, by autocast")
    add("--implementation", choices=IMPLEMENTATIONS, default="auto")
    arguments = parser.parse_args(argv)
    if min(arguments.rows, arguments.words, arguments.steps) < 1:
        parser.error("--rows, --words and --steps must be 1 or more")

    text, device = read_sentences(arguments.text_file), arguments.device
    counts = Counter(word for sentence in text for word in sentence)
    tokenizer = ElmoTokenizer([word for word, _ in counts.most_common(_VOCABULARY - 4)])
    peer, ours = build_models(arguments.preset)
    ours.set_implementation(arguments.implementation)
    steps = [stepper(model, device, arguments.precision) for model in (peer, ours)]
    seconds: list[list[float]] = [[], []]
    losses: list[list[Tensor]] = [[], []]
    for number in range(_UNTIMED_STEPS + arguments.steps):
        rows = windows(text, arguments.rows, arguments.words, number * arguments.rows)
        batch = tokenizer(rows, is_split_into_words=True, return_tensors="pt").to(device)
        for step, taken, found in zip(steps, seconds, losses, strict=True):
            taken.append(machine.seconds(partial(step, batch, found), device))

    print(
        f"{machine.describe(device)}\n{arguments.preset}, {arguments.precision}, {arguments.rows} "
        f"rows of {arguments.words} words, implementation {arguments.implementation}"
    )
    words = arguments.rows * arguments.words
    rates = [words / statistics.median(taken[_UNTIMED_STEPS:]) for taken in seconds]
    for name, rate, found in zip(("AllenNLP", "modeling_elmo"), rates, losses, strict=True):
        print(
            f"{name:14}{rate:9,.0f} words/s  ratio {rate / rates[0]:.1f}  "
            f"loss {found[0]:.4f} to {found[-1]:.4f}"
        )


if __name__ == "__main__":
    main()
