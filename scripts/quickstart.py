"""Set up the environment, and find the entities in a few sentences."""

import argparse
import subprocess
import sys
from pathlib import Path

from environment import INTERRUPTED, prepare

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--train", action="store_true", help="train a tiny model, by default on Python's own manual"
    )
    parser.add_argument("text", nargs="?", help="train on this UTF-8 text, a sentence a line")
    arguments = parser.parse_args()
    if (text := arguments.text) is not None and not Path(text).is_file():
        sys.exit(f"{text} is not a file. Check the path.")
    trains = arguments.train or text is not None
    demo = Path(__file__).with_name("demo.py" if trains else "find_entities.py")
    try:
        python = prepare()
        # A demo is silent for as long as PyTorch takes to import.
        then = "training a tiny model for about a minute" if trains else "the english-ner model"
        print(f"Loading PyTorch, then {then}.", flush=True)
        sys.exit(subprocess.call([python, demo, *([] if text is None else [text])]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
