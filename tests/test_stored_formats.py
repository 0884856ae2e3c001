"""What users saved with an earlier release still opens, whole."""

import json

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import modeling_elmo  # noqa: F401
from tests.support.models import assert_same_vectors
from tests.support.processes import ROOT


def test_a_model_folder_of_format_1(tmp_path):
    folder = ROOT / "tests/fixtures/format-1"
    expected = json.loads((folder / "expected.json").read_text())
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    batch = AutoTokenizer.from_pretrained(folder)(expected["text"], return_tensors="pt")
    assert_same_vectors(model.elmo(**batch).last_hidden_state, expected["mix"])
    loss = model(**batch, labels=batch["input_ids"]).loss
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-5)

    model.save_pretrained(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "- training file: `none`" in card
    assert "have changed" not in card
