"""The benchmarks run, and their contenders compute the same thing. Nothing here is timed."""

import json
import multiprocessing
import random
import re
import sys

import corpus_scale
import embedding_memory
import entities
import example_data
import few_labels
import finetune_transformer
import gpu
import inference
import machine
import predicting
import pretraining
import proteins
import pytest
import raw_text
import taggers
import tasks
import training
import vocabulary_scale

from modeling_elmo.data.labelled.examples import Example
from modeling_elmo.model.options import PRESETS
from tests.support.models import SMALL_FLAGS, story_lines
from tests.support.tasks import records, write_records
from tests.support.teachers import save, tiny_bert

pytestmark = pytest.mark.usefixtures("allennlp")


@pytest.fixture(autouse=True)
def _forked_workers(monkeypatch):
    """A benchmark spawns its workers to measure their memory, and each would import torch anew."""
    if sys.platform == "linux":
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["modeling_elmo.model.auto_classes", "datasets"])
        for module in (corpus_scale, embedding_memory, inference, predicting):
            monkeypatch.setattr(module, "get_context", lambda _: context)


def test_inference(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_PRODUCT_TRIES", 1)
    names = ["nn.LSTM", "ONNX Runtime", "Embedder fp32"]
    sizes = ["--preset=tiny", "--sentences=20", "--batch_size=8", "--long_sentence=30"]
    inference.main([*sizes, "--rounds=2", f"--plot={tmp_path}/a.svg", "--contenders", *names])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if "e-0" in line]
    assert [row[0].strip() for row in rows] == names
    for row, limit in zip(rows, (1e-2, 1e-5, 1e-5), strict=True):  # nn.LSTM does not clip
        assert all(0 < float(error) < limit for error in row[-2:])
    assert "ONNX Runtime" in (tmp_path / "a.svg").read_text()


def test_pretraining(capsys):
    pretraining.main(
        ["paper", "--max_vocab_size=9000", "--rows", "2", "3", "--steps=1", SMALL_FLAGS[0]]
    )
    rows = re.findall(r"1 x (\d) rows, 9,004 words: [1-9]", capsys.readouterr().out)
    assert rows == ["2", "3"]


def test_training(capsys):
    training.main(["--preset=tiny", "--rows=4", "--steps=2"])
    theirs, ours = re.findall(r"loss (\S+) to (\S+)", capsys.readouterr().out)
    assert list(map(float, ours)) == pytest.approx(list(map(float, theirs)), abs=2e-4)
    assert ours[0] != ours[1]


def test_the_gpu_script_in_the_interpreter(triton_device, capsys, monkeypatch):
    monkeypatch.setattr(gpu, "_WORDS", 1)
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"] | {"cell_size": 32, "projection_size": 16})
    sizes = ["--preset=tiny", "--batch_sizes=2", "--repeats=1", "--training_rows"]
    assert gpu.main(["--device=cpu", "--precision=fp16", "--skip_tests", *sizes]) == 0
    errors = re.findall(r"ms +(\S+)", capsys.readouterr().out)
    assert len(errors) == 6
    assert all(0 < float(error) < 1e-2 for error in errors)


def test_embedding_memory(capsys):
    embedding_memory.main(["--sentences=5", "--words=5", "--formats=hdf5"])
    assert len(re.findall(r"peak [1-9]\d+ MB", capsys.readouterr().out)) == 2


def test_tasks(untrained, tmp_path, capsys, monkeypatch):
    file = write_records(tmp_path / "x", records("token", 20))
    flags = [f"--{name}_file={file}" for name in ("train", "validation", "test")]
    flags += ["--task=token", f"--model={untrained}", f"--output_dir={tmp_path}/out"]
    flags += ["--num_train_epochs=1", "--shares=0.5", "--seeds", "1", "2"]
    tasks.main(flags)
    rows = re.findall(r"(?m)^\| ([^|]*) \|(.*±.*)", output := capsys.readouterr().out)
    counts = {name: cells.count("±") for name, cells in rows}
    assert counts == {"without ELMo": 2, "layer 0": 1, "top layer": 1, "all layers": 2}
    assert "with ELMo" in (tmp_path / "out/labels.svg").read_text()
    monkeypatch.delattr(tasks, "run")  # Every score is kept.
    tasks.main(flags)
    assert capsys.readouterr().out == output


@pytest.mark.parametrize("task", ["token", "text"])
def test_a_finetuned_transformer_can_teach(elmo, untrained, tmp_path, task):
    file = write_records(tmp_path / "x.jsonl", records(task, 20))
    flags = f"--task={task}", f"--train_file={file}", "--num_train_epochs=1"
    bert = save(tmp_path / "bert", *tiny_bert())
    finetune_transformer.main([*flags, f"--model={bert}", f"--output_dir={tmp_path}/teacher"])
    taught = f"--teacher={tmp_path}/teacher", f"--unlabelled_file={file}", f"--model={untrained}"
    assert elmo("finetune", *flags, *taught, f"--output_dir={tmp_path}/out")[0] == 0


def test_few_labels(untrained, tmp_path, capsys):
    file = str(write_records(tmp_path / "rows.jsonl", records("text", 50)))
    few_labels.main([str(untrained), file, file, "--labels=40", "--draws=1"])
    assert re.search(r"\| 40 +\| 1.000 ", capsys.readouterr().out)


def test_typed_text_keeps_its_entities():
    words = '" Ada \'s ( New York ) , " he said .'.split()
    tags = "O B-PER O O B-LOC I-LOC O O O O O O".split()
    text, spans = raw_text.joined([raw_text.typed(Example(1, [words], tags))] * 2, has_lines=True)
    assert text == '"Ada\'s (New York)," he said. ' * 2
    assert [text[start:end] for start, end, _ in spans] == ["Ada", "New York"] * 2


def test_only_three_kinds_of_entities_are_scored_and_by_their_characters(tmp_path):
    rows = "@Ada B-person", "'s O", "Dutch B-product", "( O", "Oslo B-location", ") O"
    (tmp_path / "a.conll").write_text("\n".join(rows))
    sentences = entities.read(tmp_path / "a.conll")
    assert sentences[0].text == "@Ada's Dutch (Oslo)"
    assert (
        entities.score(lambda _: [[(1, 4, "PER"), (14, 18, "GPE"), (7, 9, "MISC")]], sentences) == 1
    )
    assert entities.score(lambda _: [[(1, 6, "PER"), (14, 18, "LOC")]], sentences) == 0.5


def test_raw_text(task_models, tmp_path, capsys):
    (tmp_path / "a.conll").write_text("-DOCSTART- O\n\nthe B-pet\ncat I-pet\nsat O\n\n" * 2)
    raw_text.main([str(task_models["crf"]), str(tmp_path / "a.conll")])
    scores = dict(re.findall(r"\| (\w.*?) +\| ([\d.]+)", capsys.readouterr().out))
    assert (len(scores), scores["documents"]) == (7, scores["the given words"])


def test_taggers(elmo, untrained, tmp_path, capsys):
    file = write_records(tmp_path / "x.jsonl", records("token", 60))
    flags = "--task=token", f"--train_file={file}"
    bert = save(tmp_path / "bert", *tiny_bert())
    finetune_transformer.main([*flags, f"--model={bert}", f"--output_dir={tmp_path}/a"])
    files = f"--test_file={file}", f"--output_dir={tmp_path}/b"
    assert elmo("finetune", *flags, *files, f"--model={untrained}", "--batch_size=4")[0] == 0
    models = f"BERT={tmp_path}/a", f"ELMo={tmp_path}/b"
    taggers.main([*models, files[0], "--rounds=1", f"--plot={tmp_path}/plot.svg"])
    scores = dict(re.findall(r"(?m)^\| (\w+) \| .* \| (\d\.\d+) \|", capsys.readouterr().out))
    expected = json.loads((tmp_path / "b/test_results.json").read_text())["test_f1"]
    assert list(scores) == ["BERT", "ELMo"]
    assert 0.5 < float(scores["ELMo"]) == pytest.approx(expected, abs=0.05)
    assert "ELMo" in (tmp_path / "plot.svg").read_text()


def test_corpus_scale(capsys):
    corpus_scale.main(["--words=2000", "--steps=1"])
    assert len(re.findall(r"peak [1-9]\d+ MB", capsys.readouterr().out)) == 2


def test_only_a_full_softmax_sums_more_bytes_for_more_words(capsys):
    vocabulary_scale.main(["--sizes", "10000", "40000", "--steps=1", "--full_steps=1"])
    sampled, more_sampled, full, more_full = map(
        float, re.findall(r"([\d.]+) MB", capsys.readouterr().out)
    )
    assert more_sampled < 1.02 * sampled < 1.02 * full < more_full / 2


def test_proteins(tmp_path, capsys):
    example_data.write_proteins(tmp_path / "a.fasta", 60, random.Random(0))
    proteins.main([str(tmp_path / "a.fasta"), "--num_train_epochs=1"])
    scores = dict(re.findall(r"(?m)^\| (.+) \| ([0-9.]+) \|$", capsys.readouterr().out))
    assert len(scores) == 4
    assert float(scores["composition, linear"]) > float(scores["the commonest class"]) == 0.5


def test_predicting(task_models, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("\n".join(story_lines(70, seed=0)))
    predicting.main([str(tmp_path / "a.txt"), f"--models={task_models['crf']}", "--onnx"])
    ratios = re.findall(r"(?m)^\| .* \| [1-9][\d,]* \| ([\d.]+) \|$", capsys.readouterr().out)
    assert (len(ratios), ratios[0]) == (5, "1.00")
