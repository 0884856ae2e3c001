"""Time plain `model(**batch)` beside the real AllenNLP, at the size of the original ELMo.

Both get the same weights and the same length-sorted batches of words, spell them, and return all
layers in float32 on the CPU. They take turns batch by batch, so a busy machine slows both alike.
"""

import argparse
import platform
import random
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics

import torch
from allennlp_peer import AllenNlpElmo, load
from random_checkpoint import ORIGINAL_OPTIONS, write_random_checkpoint

from modeling_elmo import import_checkpoint
from modeling_elmo.core.errors import InputError
from modeling_elmo.core.words import word_splitter
from modeling_elmo.data.text_files import read_lines

Sentences = list[list[str]]
Contender = Callable[[Sentences], Sequence[torch.Tensor]]


def read_sentences(path: Path | None) -> Sentences:
    """The distinct sentences of a file, a line each, or else of Python's own manual."""
    if path is not None:
        sentences = [tuple(line.split()) for _, line in read_lines(path)]
    else:
        split = word_splitter("punctuation").pre_tokenize_str
        pieces = re.split(r"(?<=[.?!])\s+|\n\n", "\n\n".join(topics.values()))
        sentences = [tuple(word for word, _ in split(piece)) for piece in pieces]
        sentences = [words for words in sentences if 5 <= len(words) <= 60 and words[-1] == "."]
    return [list(words) for words in dict.fromkeys(sentences)]


def compare(
    ours: Contender, peer: Contender, batches: list[Sentences]
) -> tuple[float, float, float]:
    """Our seconds, the peer's, and the worst error of any vector as a share of its length."""
    seconds, error = [0.0, 0.0], 0.0
    for batch in batches:
        results = []
        for index, contender in enumerate((ours, peer)):
            started = time.perf_counter()
            layers = contender(batch)
            seconds[index] += time.perf_counter() - started
            results.append(torch.stack(list(layers)))
        lengths = results[1].norm(dim=-1).clamp(min=1e-30)
        error = max(error, float(((results[0] - results[1]).norm(dim=-1) / lengths).max()))
    return seconds[0], seconds[1], error


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text_file", type=Path, help="a tokenized sentence a line")
    parser.add_argument("--sentences", type=int, default=512, help="how many to draw from the text")
    parser.add_argument("--batch_size", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args(argv)
    load()  # says how to install AllenNLP before any time is spent

    try:
        sentences = read_sentences(arguments.text_file)
    except InputError as error:
        parser.error(str(error))
    if min(len(sentences), arguments.sentences, arguments.batch_size) < 1:
        parser.error("there is nothing to time: the text, --sentences or --batch_size is empty")
    sentences = random.Random(0).sample(sentences, min(arguments.sentences, len(sentences)))
    sentences.sort(key=len)
    size = arguments.batch_size
    batches = [sentences[start : start + size] for start in range(0, len(sentences), size)]
    words = sum(map(len, sentences))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_random_checkpoint(folder, ORIGINAL_OPTIONS)
        model, tokenizer = import_checkpoint(folder)
        peer = AllenNlpElmo(folder / "options.json", folder / "weights.hdf5")

    def ours(batch: Sentences) -> Sequence[torch.Tensor]:
        inputs = tokenizer(batch, is_split_into_words=True, padding=True, return_tensors="pt")
        return model(**inputs, output_hidden_states=True).hidden_states

    print(
        f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}; "
        f"{len(sentences)} sentences, {words} words, batches of {size}"
    )
    print("round  AllenNLP words/s  modeling_elmo words/s  ratio  worst error")
    with torch.no_grad():
        compare(ours, peer, batches[:1])  # the first call of each sets up its kernels
        for number in range(1, arguments.rounds + 1):
            our_seconds, peer_seconds, worst = compare(ours, peer, batches)
            print(
                f"{number:5}  {words / peer_seconds:16.0f}  {words / our_seconds:21.0f}  "
                f"{peer_seconds / our_seconds:5.2f}  {worst:11.1e}"
            )


if __name__ == "__main__":
    main()
