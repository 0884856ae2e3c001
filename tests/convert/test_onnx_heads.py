import json

import onnx
import onnxruntime
import pytest
import torch
from transformers import AutoTokenizer

from modeling_elmo import TaskPredictor
from tests.support.models import story_lines
from tests.support.processes import ROOT
from tests.support.tasks import with_head

TEXTS = [*story_lines(6, seed=0), "Zürich's  cat!", "a", "the cow " * 30]


def exported(elmo, folder, parts, *flags):
    for part in parts:
        part.save_pretrained(folder / "model")
    status, _, notes = elmo("export", folder / "model", folder / "out", "--format=onnx", *flags)
    assert status == 0, notes
    return notes


def run(folder, batch):
    session = onnxruntime.InferenceSession(folder / "out/model.onnx")
    found = session.run(
        None, {each.name: batch[each.name].numpy() for each in session.get_inputs()}
    )
    return {x.name: torch.tensor(y) for x, y in zip(session.get_outputs(), found, strict=True)}


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        ("token", "token", {"head_lstm_layers": 2, "head_input_layer": 1}),
        ("crf", "token", {}),
        ("text", "text", {"mix_layer_norm": True}),
        ("text", "pair", {"warm_start": True}),
        (
            "text",
            "pair",
            {"head_lstm_layers": 0, "mix_layer_norm": True, "mix_norm_by_sentence": True},
        ),
        ("qa", "qa", {}),
    ],
)
@torch.no_grad()
def test_the_graph_gives_the_models_logits(kind, task, options, elmo, tmp_path):
    model, tokenizer = with_head(kind, **options)
    for warm_state in model.buffers():
        warm_state.normal_()
    assert exported(elmo, tmp_path, (model, tokenizer), f"--task={task}") == ""
    onnx.checker.check_model(tmp_path / "out/model.onnx", full_check=True)
    columns = [TEXTS[::-1], TEXTS] if task in ("pair", "qa") else [TEXTS]
    batch = tokenizer(*columns, padding=True, return_tensors="pt")
    found = run(tmp_path, batch)
    for name, expected in model(**batch).items():
        real = batch["attention_mask"].bool() if task in ("token", "qa") else ...
        torch.testing.assert_close(found[name][real], expected[real], atol=1e-4, rtol=1e-3)
        assert torch.equal(found[name].argmax(-1), expected.argmax(-1))
    if task == "qa":
        answers = TaskPredictor((model, tokenizer)).predict(zip(*columns, strict=True))
        for row, (first, last) in enumerate(found["logits"].argmax(-1).tolist()):
            span = first and (
                batch.token_to_chars(row, first)[0],
                batch.token_to_chars(row, last)[1],
            )
            assert (span or (None, None)) == (answers[row]["start"], answers[row]["end"])


def test_both_tables_of_word_vectors_are_in_the_graph(elmo, tmp_path):
    folder = ROOT / "tests/fixtures/format-2"
    assert elmo("export", folder, tmp_path / "out", "--format=onnx")[0] == 0
    expected = json.loads((folder / "expected.json").read_text())
    batch = AutoTokenizer.from_pretrained(tmp_path / "out")(expected["text"], return_tensors="pt")
    found = run(tmp_path, batch)["logits"]
    torch.testing.assert_close(found, torch.tensor(expected["logits"]), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "out", "flags", "note"),
    [
        ("crf", "a", ["--format=bilm-tf"], "head is left out"),
        ("crf", "a", ["--format=onnx", "--no_head"], "no softmax or task head"),
        ("crf", "a.onnx", ["--format=onnx"], "labels' names are left out"),
        ("text", "a", ["--format=onnx"], "pass its --task"),
    ],
)
def test_an_export_says_what_it_drops(kind, out, flags, note, elmo, task_models, tmp_path):
    status, _, notes = elmo("export", task_models[kind], tmp_path / out, *flags)
    assert (status, note in notes) == (0, True), notes
