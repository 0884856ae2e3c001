"""Show what a biLM adds to a task: the same head on all its layers, on layer 0, and untrained.

Flags that are not listed here go to `elmo finetune`, which needs --task, --train_file and
--test_file. Each figure is the test file's, as the mean and standard deviation over the seeds.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import torch

from modeling_elmo import ElmoModel
from modeling_elmo.cli.main import main as elmo
from modeling_elmo.loading import import_encoder
from modeling_elmo.output_folder import save_model


def run(flags: Sequence[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        if elmo(["finetune", *flags, f"--output_dir={folder}"]):
            raise SystemExit(1)
        results = json.loads(Path(folder, "test_results.json").read_text())
    return {name[5:]: value for name, value in results.items() if name.startswith("test_")}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", required=True)
    parser.add_argument("--test_file", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments, flags = parser.parse_known_args(argv)
    model, tokenizer = import_encoder(arguments.model)
    with tempfile.TemporaryDirectory() as untrained:
        torch.manual_seed(0)
        save_model(ElmoModel(model.config), tokenizer, Path(untrained))
        contenders = {
            "all layers": [f"--model={arguments.model}"],
            "layer 0": [f"--model={arguments.model}", '--config_overrides={"head_input_layer": 0}'],
            "untrained": [f"--model={untrained}"],
        }
        for name, own in contenders.items():
            shared = [*flags, *own, f"--test_file={arguments.test_file}"]
            runs = [run([*shared, f"--seed={seed}"]) for seed in arguments.seeds]
            figures = {key: [results[key] for results in runs] for key in runs[0]}
            shown = (
                f"{key} {statistics.fmean(x):.3f} +- {statistics.stdev(x) if x[1:] else 0:.3f}"
                for key, x in figures.items()
            )
            print(f"{name}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
