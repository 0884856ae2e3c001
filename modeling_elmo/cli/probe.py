"""Measure what each layer knows: parts of speech, word senses, and how it bears typing errors."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from ..data.tasks.task_files import read_examples
from ..data.tasks.word_in_context import read_word_in_context
from ..model.errors import InputError, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, nargs="+", action="extend", help="one or more, side by side")
    add("--train_file", type=Path, help="tagged words for the linear probe: CoNLL-U or columns")
    add("--test_file", type=Path, help="more, on which it is scored, with and without typos")
    add("--label_column", help="as for `elmo finetune`; by default UPOS, or CoNLL's last")
    add("--wic_file", type=Path, help="WiC's X.data.txt, with X.gold.txt beside it")
    add("--output_dir", type=Path, required=True, help="a new folder for the table and the plot")
    add("--max_train_words", type=int, default=50_000, help="of a random sample (default: 50000)")
    add("--device", help="a PyTorch device (default: cpu)")


def run(arguments: argparse.Namespace) -> None:
    for module in ("matplotlib", "sklearn"):
        require_extra("analysis", module, "elmo probe")
    from ..analysis.probe_report import table, write_plot
    from ..analysis.probes import LayerScores, probe_senses, probe_tags
    from ..embedding.embedder import Embedder
    from ..output_folder import check_unused, create, staging

    if (arguments.train_file is None) != (arguments.test_file is None):
        raise InputError("--train_file and --test_file go together. Give both.")
    if not (arguments.train_file or arguments.wic_file):
        raise InputError("Give --train_file and --test_file, or --wic_file, or all three.")
    if arguments.max_train_words < 1:
        raise InputError(f"--max_train_words is {arguments.max_train_words}, but must be from 1.")
    check_unused(arguments.output_dir)
    tagged = [
        read_examples(path, "token", label_column=arguments.label_column)
        for path in filter(None, (arguments.train_file, arguments.test_file))
    ]
    pairs = arguments.wic_file and read_word_in_context(arguments.wic_file)
    embedders = {name: Embedder(name, arguments.device) for name in arguments.model}
    short = [Path(name).resolve().name for name in embedders]
    create(arguments.output_dir)

    scores = []
    for (name, embedder), label in zip(embedders.items(), short, strict=True):
        label = label if short.count(label) == 1 else name
        layers = [LayerScores(label, n) for n in range(embedder.model.config.num_hidden_layers + 1)]
        if tagged:
            probe_tags(embedder, tagged[0], tagged[1], arguments.max_train_words, layers)
        if pairs:
            probe_senses(embedder, pairs, layers)
        scores += layers
    print(text := table(scores))
    with staging(arguments.output_dir, last="probe.json") as aside:
        (aside / "probe.md").write_text(text + "\n", "utf-8")
        (aside / "probe.json").write_text(json.dumps(list(map(asdict, scores)), indent=2) + "\n")
        write_plot(scores, aside / "probe.png")
    print(f"Wrote probe.md, probe.json and probe.png to {arguments.output_dir}.")
