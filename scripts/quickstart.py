"""Set up the environment, train a tiny ELMo, and show one word's vectors in two sentences."""

import argparse
import subprocess
import sys
from pathlib import Path

from environment import INTERRUPTED, prepare

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "text", nargs="?", help="UTF-8 text, a sentence a line (default: Python's own manual)"
    )
    text = parser.parse_args().text
    if text is not None and not Path(text).is_file():
        sys.exit(f"{text} is not a file. Check the path.")
    demo = Path(__file__).with_name("demo.py")
    try:
        python = prepare()
        # The demo is silent for as long as PyTorch takes to import.
        print("Loading PyTorch, then training a tiny model for about a minute.", flush=True)
        sys.exit(subprocess.call([python, demo, *([] if text is None else [text])]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
