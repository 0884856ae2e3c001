"""List the best words for one position of a sentence, given both of its sides."""

import argparse
import json

from ..flags import Parser
from ..prediction.options import BLANK
from ..terminal import printable


def add_arguments(parser: Parser) -> None:
    parser.add_argument("sentence", help=f"Write {BLANK} at the position to fill.")
    parser.model_flags("Use this folder, Hub id or checkpoint. It needs a softmax.", required=True)
    parser.flag("word", "Replace this word of the sentence.", default=BLANK)
    parser.flag("top_k", "List this many words.", type=int, default=10)
    parser.flag("json", "Print a JSON object for each word, and not a table.", action="store_true")
    parser.device_flag()


def run(arguments: argparse.Namespace) -> None:
    from ..prediction.predictor import Predictor

    predictor = Predictor(arguments.model, arguments.device, revision=arguments.revision)
    suggestions = predictor.substitute(arguments.sentence, arguments.word, arguments.top_k)
    for word, probability in suggestions:
        as_json = json.dumps({"word": word, "probability": probability})
        print(as_json if arguments.json else f"{probability:6.1%}  {printable(word)}")
