"""Test the paper's claims on a task: ELMo helps, all its layers help, and it saves labels.

Every contender has the same head. "without ELMo" is the paper's baseline: a character CNN that is
trained from scratch with the task. The others read the frozen biLM. Flags that are not listed here,
such as --task, --validation_file and --word_vectors, go to `elmo finetune`. Each figure is the test
file's, as the mean and standard deviation over the seeds. A stopped run goes on where it was.
"""

import argparse
import hashlib
import json
import math
import random
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import torch

from modeling_elmo import ElmoConfig, ElmoModel, ElmoTokenizer
from modeling_elmo.cli.main import main as elmo
from modeling_elmo.data.labelled.examples import Example
from modeling_elmo.loading import load
from modeling_elmo.output_folder import save_model
from modeling_elmo.tasks.examples import read_examples

WITHOUT, ALL = "without ELMo", "all layers"
_LEAST_EXAMPLES = 4500  # A smaller share is repeated up to this, so that it gets enough steps.

Scores = dict[tuple[str, float], list[float]]  # by contender and share of the labels


def run(flags: Sequence[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        if elmo(["finetune", *flags, f"--output_dir={folder}"]):
            raise SystemExit(1)
        return json.loads(Path(folder, "test_results.json").read_text())


def contenders(model: str, scratch: Path) -> dict[str, list[str]]:
    top = load(model)[0].config.num_hidden_layers
    torch.manual_seed(0)
    # The head reads only layer 0, so the LSTMs are as small as they can be.
    config = ElmoConfig.from_preset("tiny", cell_size=1, num_hidden_layers=1)
    save_model(ElmoModel(config), ElmoTokenizer(), scratch / "untrained")
    frozen, only = (
        [f"--model={model}", "--freeze_bilm"],
        '--config_overrides={"head_input_layer": %d}',
    )
    return {
        WITHOUT: [f"--model={scratch / 'untrained'}", only % 0],
        "layer 0": [*frozen, only % 0],
        "top layer": [*frozen, only % top],
        ALL: frozen,
    }


def write_share(examples: list[Example], share: float, seed: int, path: Path) -> Path:
    chosen = random.Random(seed).sample(examples, math.ceil(share * len(examples)))
    with path.open("w") as file:
        for example in chosen * max(1, min(_LEAST_EXAMPLES, len(examples)) // len(chosen)):
            names = ["sentence1", "sentence2"] if example.texts[1:] else ["tokens"]
            row = dict(zip([*names, "label"], [*example.texts, example.label], strict=True))
            print(json.dumps(row), file=file)
    return path


def table(scores: Scores) -> str:
    def cell(found: list[float]) -> str:
        spread = statistics.stdev(found) if found[1:] else 0
        return f"{statistics.fmean(found):.3f} ± {spread:.3f}" if found else ""

    shares = sorted({share for _, share in scores})
    rows = [["labels", *(f"{100 * share:g}%" for share in shares)], ["---"] * (len(shares) + 1)]
    for name in dict.fromkeys(name for name, _ in scores):
        rows.append([name, *(cell(scores.get((name, share), [])) for share in shares)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(scores: Scores, metric: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, label in ((ALL, "with ELMo"), (WITHOUT, WITHOUT)):
        shares = sorted(share for found, share in scores if found == name)
        runs = [scores[name, share] for share in shares]
        spreads = [statistics.stdev(each) if each[1:] else 0 for each in runs]
        axes.errorbar(shares, list(map(statistics.fmean, runs)), spreads, marker="o", label=label)
    axes.set(xscale="log", xlabel="fraction of the labelled examples", ylabel=f"test {metric}")
    axes.set_xticks(shares, [f"{100 * share:g}%" for share in shares])
    axes.legend(loc="lower right")
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--model", required=True)
    add("--task", required=True, choices=["token", "text", "pair"])
    add("--train_file", required=True, type=Path)
    add("--validation_file", required=True)
    add("--test_file", required=True)
    add("--output_dir", required=True, type=Path, help="for each run's scores, and the plot")
    add("--metric", default="f1")
    add("--seeds", type=int, nargs="+", default=[1, 2, 3])
    add("--shares", type=float, nargs="*", default=[0.01, 0.03, 0.1, 0.3], help="of the labels")
    add("--only", nargs="+", metavar="CONTENDER", help='such as "layer 0" "all layers"')
    arguments, flags = parser.parse_known_args(argv)
    flags += [
        f"--{name}={getattr(arguments, name)}" for name in ("task", "validation_file", "test_file")
    ]
    examples = read_examples(arguments.train_file, arguments.task)
    arguments.output_dir.mkdir(parents=True, exist_ok=True)

    scores: Scores = {}
    with tempfile.TemporaryDirectory() as scratch:
        every = contenders(arguments.model, Path(scratch))
        for name, own in ((name, every[name]) for name in arguments.only or every):
            for share in [1.0, *(arguments.shares if name in (WITHOUT, ALL) else ())]:
                for seed in arguments.seeds:
                    key = repr(
                        [name, share, seed, flags, arguments.model, str(arguments.train_file)]
                    )
                    saved = (
                        arguments.output_dir
                        / f"{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"
                    )
                    if not saved.exists():
                        file = write_share(examples, share, seed, Path(scratch, "train.jsonl"))
                        results = run([*flags, *own, f"--train_file={file}", f"--seed={seed}"])
                        saved.write_text(json.dumps(results))
                    score = json.loads(saved.read_text())[f"test_{arguments.metric}"]
                    scores.setdefault((name, share), []).append(score)
                    print(
                        f"{name}, {share:.0%} of the labels, seed {seed}: {score:.4f}", flush=True
                    )
    print(table(scores))
    plot(scores, arguments.metric, arguments.output_dir / "labels.svg")


if __name__ == "__main__":
    main()
