"""Continue a text with a language model, or write what comes before it."""

import argparse
import math

from ..model.errors import InputError
from ..prediction.options import NEW_WORDS
from ..terminal import printable

_SAMPLING = ("temperature", "top_k", "top_p")
_COUNTS = ("max_new_tokens", "num_beams", "num_return_sequences", "no_repeat_ngram_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", nargs="?", default="", help="the text's opening (default: none)")
    add("--model", required=True, help="a model folder, a Hub id or a checkpoint, with a softmax")
    add("--backward", action="store_true", help="take the prompt as the text's ending")
    add("--max_new_tokens", type=int, default=NEW_WORDS, help="words (default: %(default)s)")
    add("--num_beams", type=int, default=1, help="above 1, search with this many beams")
    add("--num_return_sequences", type=int, default=1, help="texts, by sampling or from the beams")
    add("--no_repeat_ngram_size", type=int, help="never repeat a run of this many words")
    add("--do_sample", action="store_true", help="draw the words, as the next three also do")
    add("--temperature", type=float, help="below 1, favour the likelier words")
    add("--top_k", type=int, help="draw from only this many (default: 50)")
    add("--top_p", type=float, help="draw from only this share of the probability")
    add("--seed", type=int, help="for repeatable draws")
    add("--device", help="a PyTorch device (default: cpu)")


def run(arguments: argparse.Namespace) -> None:
    import torch

    from ..prediction.predictor import Predictor

    given = {name: getattr(arguments, name) for name in (*_SAMPLING, *_COUNTS)}
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if not 0 < value < math.inf or (name == "top_p" and value > 1):
            wanted = "above 0 and at most 1" if name == "top_p" else "above 0"
            raise InputError(f"--{name} is {value}, but must be {wanted}.")
    do_sample = arguments.do_sample or any(name in options for name in _SAMPLING)
    beams = arguments.num_beams
    if arguments.num_return_sequences > beams and (beams > 1 or not do_sample):
        raise InputError("There are fewer beams than texts. Raise --num_beams, or use --do_sample.")
    predictor = Predictor(arguments.model, arguments.device)
    if arguments.seed is not None:
        torch.manual_seed(arguments.seed % 2**64)
    gap = "" if predictor.tokenizer.word_splitting == "character" else " "
    texts = predictor.generate(arguments.prompt, arguments.backward, do_sample=do_sample, **options)
    for words in texts:
        print(gap.join(map(printable, words)))
