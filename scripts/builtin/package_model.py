"""Put a trained model into the package, as one of the built-in models.

The weights are stored in float16, which halves them, and still load in float32. The copy of the
model's code is left out, as the package has it. The card, README.md, is written by hand.
"""

import argparse
import filecmp
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from model_credits import CREDITS
from safetensors.torch import load_file, save_file
from select_text import ENGLISH

from modeling_elmo.convert.catalogue import BUILT_IN
from modeling_elmo.hub.provenance import checksums
from modeling_elmo.loading import SOFTMAX, TASK_HEAD, load
from modeling_elmo.output_folder import save_model

_WEIGHTS, _TABLE = "model.safetensors", "word_vectors.safetensors"
# `english-ner` has links to these files of `english`, so that the repository holds them once.
_SHARED = (_TABLE, "word_pieces.json")


def halve_weights(folder: Path) -> None:
    """Any word vectors go into a shard of their own, which is the same under any head."""
    weights = load_file(folder / _WEIGHTS)
    weights = {name: x.half() if x.is_floating_point() else x for name, x in weights.items()}
    (folder / _WEIGHTS).unlink()
    has_table = any(".frozen_vectors." in name for name in weights)
    rest = "network.safetensors" if has_table else _WEIGHTS
    shards = {name: _TABLE if ".frozen_vectors." in name else rest for name in weights}
    for shard in set(shards.values()):
        own = {name: x for name, x in weights.items() if shards[name] == shard}
        save_file(own, folder / shard, {"format": "pt"})
    if has_table:
        index = {"metadata": {}, "weight_map": shards}
        (folder / f"{_WEIGHTS}.index.json").write_text(json.dumps(index, indent=2) + "\n")


def remove_code_references(folder: Path) -> None:
    for path in (folder / "config.json", folder / "tokenizer_config.json"):
        settings = json.loads(path.read_bytes())
        for key in ("auto_map", "is_local", "local_files_only"):
            settings.pop(key, None)
        path.write_text(json.dumps(settings, indent=2) + "\n")
    (folder / "code_checksums.json").unlink()


def package(name: str, trained: Path, folder: Path) -> None:
    model, tokenizer = load(trained, keep=SOFTMAX + TASK_HEAD)
    if name != "starter":  # Their text was split by this rule before they read it.
        tokenizer = tokenizer.with_word_splitting(ENGLISH)
    model.half().float()
    model.config.provenance |= {"credits": CREDITS[name], **checksums(model)}
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        save_model(model, tokenizer, saved := Path(scratch))
        halve_weights(saved)
        remove_code_references(saved)
        for path in (*saved.glob("*.safetensors"), *saved.glob("*.json")):
            target, original = folder / path.name, folder.parent / "english" / path.name
            target.unlink(missing_ok=True)  # Writing through a link would change `english`.
            if path.name in _SHARED and original.exists() and filecmp.cmp(path, original, False):
                target.symlink_to(f"../english/{path.name}")
            else:
                shutil.copyfile(path, target)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=list(BUILT_IN))
    parser.add_argument("trained", type=Path, help="the output folder of the run")
    parser.add_argument("--output_dir", type=Path, help="by default the package's own")
    arguments = parser.parse_args(argv)
    folder = arguments.output_dir or Path(BUILT_IN[arguments.name])
    package(arguments.name, arguments.trained, folder)


if __name__ == "__main__":
    main()
