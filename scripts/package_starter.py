"""Put the result of `elmo pretrain starter` into the package, as the model that it ships.

The weights are stored in float16, which halves them, and still load in float32. The copy of the
model's code is left out, as the package has it. The card, README.md, is written by hand.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file, save_file

from modeling_elmo import STARTER_PATH, import_checkpoint
from modeling_elmo.hub.cards import add_provenance, weights_checksum
from modeling_elmo.output_folder import save_model

# The card of every model that is trained from the starter repeats this.
_LICENCE = {"terms": "CC BY-SA 4.0", "credits": "modeling_elmo/starter/README.md"}


def package(trained: Path, folder: Path) -> None:
    model, tokenizer = import_checkpoint(trained)
    model.half().float()
    add_provenance(model, "licence", _LICENCE)
    assert model.config.provenance is not None
    model.config.provenance["weights_checksum"] = weights_checksum(model)
    with tempfile.TemporaryDirectory() as scratch:
        save_model(model, tokenizer, saved := Path(scratch))
        halves = {name: x.half() for name, x in load_file(saved / "model.safetensors").items()}
        save_file(halves, saved / "model.safetensors", {"format": "pt"})
        for name in ("config.json", "tokenizer_config.json"):
            settings = json.loads((saved / name).read_bytes())
            for key in ("auto_map", "is_local", "local_files_only"):
                settings.pop(key, None)
            (saved / name).write_text(json.dumps(settings, indent=2) + "\n")
        (saved / "code_checksums.json").unlink()
        for path in (saved / "model.safetensors", *saved.glob("*.json")):
            shutil.copyfile(path, folder / path.name)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trained", type=Path, help="the output folder of the run")
    parser.add_argument("--output_dir", type=Path, default=Path(STARTER_PATH))
    arguments = parser.parse_args(argv)
    package(arguments.trained, arguments.output_dir)


if __name__ == "__main__":
    main()
