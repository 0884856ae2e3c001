"""List the best words for one position of a sentence, given both of its sides."""

import argparse
import json

from ..prediction.options import BLANK
from ..terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sentence", help=f"with {BLANK} at that position")
    add("--model", required=True, help="a model folder, a Hub id or a checkpoint, with a softmax")
    add("--word", default=BLANK, help=f"replace this word of the sentence, instead of {BLANK}")
    add("--top_k", type=int, default=10, help="how many (default: %(default)s)")
    add("--json", action="store_true", help="print a JSON object for each word, not a table")
    add("--device", help="a PyTorch device (default: cpu)")


def run(arguments: argparse.Namespace) -> None:
    from ..prediction.predictor import Predictor

    predictor = Predictor(arguments.model, arguments.device)
    for word, share in predictor.substitute(arguments.sentence, arguments.word, arguments.top_k):
        as_json = json.dumps({"word": word, "probability": share})
        print(as_json if arguments.json else f"{share:6.1%}  {printable(word)}")
