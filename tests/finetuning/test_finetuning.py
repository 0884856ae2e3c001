import re

import pytest
import torch
from transformers import AutoModel, AutoModelForQuestionAnswering, AutoTokenizer, pipeline

from modeling_elmo.data.formats.records import LineError
from modeling_elmo.tasks.examples import Split
from modeling_elmo.tasks.multi_label import MultiLabel
from modeling_elmo.tasks.tagging import Tagging
from modeling_elmo.training.finetune.batches import LabelledBatches
from modeling_elmo.training.finetune.inputs import hold_out
from modeling_elmo.training.finetune.loop import BestEpochCallback
from tests.support.examples import read_examples
from tests.support.processes import launch_two
from tests.support.reports import without_reports
from tests.support.tasks import (
    QUICK,
    assert_evaluate_agrees,
    records,
    results,
    with_head,
    write_records,
)


@pytest.mark.parametrize(
    ("kind", "figure"),
    [("token", "f1"), ("text", "accuracy"), ("multi", "f1"), ("pair", "f1"), ("qa", "exact_match")],
)
def test_each_task_is_learned_and_its_cards_example_runs(kind, figure, finetune, elmo, tmp_path):
    write_records(tmp_path / "dev.jsonl", records(kind, 40, seed=2))
    status, _, error = finetune(kind, "--validation_file=dev.jsonl", "--num_train_epochs=6")
    assert status == 0, error
    assert results(tmp_path, "eval")[f"eval_{figure}"] > 0.9
    assert (score := results(tmp_path, "test")[f"test_{figure}"]) > 0.9
    assert sum(results(tmp_path, "eval")["layer_weights"]) == pytest.approx(1)
    assert_evaluate_agrees(elmo, tmp_path)
    card = (tmp_path / "out/README.md").read_text()
    assert f"- {figure.replace('_', ' ')}: `{round(score, 4)}`" in card
    assert "learned layer weights" in card
    assert "have changed" not in card
    exec(re.search("```python(.*?)```", card, re.S)[1].replace("path/to/this/folder", "out"))
    if kind == "qa":
        model = AutoModelForQuestionAnswering.from_pretrained("out")
        assert model.answer("what is eaten?", "the cow wants a bone.")["answer"] == "a bone"
        assert model.answer("when?", "the cow wants a bone.")["answer"] == ""


def test_a_regression_is_saved_in_its_labels_units(finetune, elmo, tmp_path):
    assert finetune("number", "--validation_file=train.jsonl", "--num_train_epochs=6")[0] == 0
    assert results(tmp_path, "test")["test_pearson"] > 0.95
    assert_evaluate_agrees(elmo, tmp_path)
    (found,) = pipeline("text-classification", "out")("the bee wants a bone .")
    assert found["score"] == pytest.approx(1300.5, abs=50)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_frozen_bilm_reads_each_text_once_and_stays_as_it_was(frozen, finetune, untrained):
    rows = []

    def count(module, inputs, output):
        if type(module).__name__ == "ElmoModel":
            rows.append(len(output.last_hidden_state))

    with torch.nn.modules.module.register_module_forward_hook(count):
        assert (
            finetune("text", *["--freeze_bilm"] * frozen, train=list(records("text", 60)))[0] == 0
        )
    # Calibration reads the seven held-out texts once more.
    assert sum(rows) == (60 if frozen else 4 * 60 + 7) + 40
    before, after = (AutoModel.from_pretrained(name).state_dict() for name in (untrained, "out"))
    names = [name for name in before if not name.startswith("scalar_mix.")]
    assert all(torch.equal(before[name], after[name]) for name in names) == frozen


def test_cached_vectors_give_the_same_loss_and_gradients(tmp_path):
    examples = read_examples(write_records(tmp_path / "x", records("token", 9)), "token")
    model, tokenizer = with_head("crf", freeze_bilm=True)
    task = Tagging.from_examples(examples)
    batches = LabelledBatches(Split(tmp_path, examples, task, "whitespace"), tokenizer)

    def step():
        loss = model(**batches.collate(list(map(batches.item, [7, 0, 3, 4])))).loss
        return loss, torch.autograd.grad(loss, list(model.classifier.parameters()))

    expected = step()
    batches.cache_vectors(model)
    model.elmo.bilm = None
    torch.testing.assert_close(step(), expected)
    batches.close()


def test_the_best_epoch_is_the_one_saved(finetune, tmp_path, monkeypatch):
    seen, on_log = [], BestEpochCallback.on_log

    def spoil_later_epochs(self, *arguments, **options):
        if self.progress.epoch == 4 and "loss" in options["logs"]:
            self._model.classifier.text_scores.weight.data.zero_()
        on_log(self, *arguments, **options)
        seen.append(self.progress.epoch)

    monkeypatch.setattr(BestEpochCallback, "on_log", spoil_later_epochs)
    assert finetune("text", "--num_train_epochs=5", "--validation_file=test.jsonl")[0] == 0
    assert seen[-1] == 5
    assert results(tmp_path, "test")["test_accuracy"] == results(tmp_path, "eval")["eval_accuracy"]
    assert results(tmp_path, "test")["test_accuracy"] > 0.9


def test_a_card_says_when_its_head_has_been_trained_further(finetune, tmp_path):
    assert finetune("text", "--num_train_epochs=1", "--freeze_bilm")[0] == 0
    model = pipeline("text-classification", "out").model
    model.scalar_mix.gamma.data += 1
    model.save_pretrained("again")
    assert "have changed" in (tmp_path / "again/README.md").read_text()


def test_a_model_with_a_head_starts_another_task(finetune, elmo, tmp_path):
    assert finetune("token", "--num_train_epochs=1", "--word_splitting=whitespace")[0] == 0
    train = write_records(tmp_path / "more", records("text", 20))
    flags = "--task=text", "--model=out", f"--train_file={train}", "--output_dir=next"
    assert elmo("finetune", *flags, "--num_train_epochs=1")[0] == 0
    assert AutoTokenizer.from_pretrained("next").word_splitting == "whitespace"
    assert pipeline("text-classification", "next").model.config.id2label[0] == "bee"


def test_questions_on_one_context_are_held_out_together(tmp_path):
    examples = read_examples(write_records(tmp_path / "x", records("qa", 200)), "qa")
    kept, held_out = ({e.texts[1] for e in part} for part in hold_out(tmp_path, examples))
    assert (len(kept), len(held_out), kept & held_out) == (28, 4, set())


def test_iob1_is_learned_as_bio(tmp_path):
    (tmp_path / "x").write_text("Ann I-PER\nLee I-PER\nBo B-PER\nin O\nRome I-LOC\n")
    task = Tagging.from_examples(examples := read_examples(tmp_path / "x", "token"))
    tags = task.target(examples[0], [])
    assert tags == ["B-PER", "I-PER", "B-PER", "O", "B-LOC"]


@pytest.mark.parametrize(
    ("tags", "message"),
    [("B-a O o", "line 3: the label 'o' is 'O'"), ("B-a 0 O", "line 2: .* zero"), ("_ _", "every")],
)
def test_slips_in_tags(tmp_path, tags, message):
    (tmp_path / "x").write_text("".join(f"w {tag}\n" for tag in tags.split()))
    with pytest.raises(LineError, match=message):
        Tagging.from_examples(read_examples(tmp_path / "x", "token"))


@pytest.mark.parametrize("labels", [[[0, 1, 0], [1, 0, 1.0]], [[1], [0, 2]], ["b", "c, a"]])
def test_several_labels_as_flags_numbers_or_names(tmp_path, labels):
    examples = read_examples(write_records(tmp_path / "x", text_rows(*labels)), "text")
    trained = MultiLabel.from_examples(examples)
    for task in (trained, MultiLabel(trained.labels.names)):
        tensors = task.label_tensors(task.targets(examples, [[], []]), [])
        assert tensors["labels"].tolist() == [[0, 1, 0], [1, 0, 1]]


def test_two_processes(untrained, tmp_path):
    train = write_records(tmp_path / "train", records("text", 600))
    flags = f"--model={untrained}", f"--train_file={train}", f"--output_dir={tmp_path}/out"
    output = launch_two(
        "-m",
        "modeling_elmo",
        "finetune",
        "--task=text",
        *flags,
        *QUICK,
        f"--validation_file={train}",
    )
    assert output.count("Saved to") == 1
    assert results(tmp_path, "eval")["eval_accuracy"] > 0.9


def text_rows(*labels):
    return [{"text": f"word {n}", "label": label} for n, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("flags", "files", "message"),
    [
        ([], {"test": text_rows("cat", "Dog")}, "test.jsonl, line 2: the label 'Dog' is not among"),
        ([], {"train": text_rows("a", "a")}, "train.jsonl, line 1: every label is 'a'"),
        ([], {"train": text_rows("a", "b", "")}, "train.jsonl, line 3: the label is missing"),
        ([], {"train": text_rows("a", "a,b")}, "line 2: 'a,b' may be one label, several"),
        ([], {"train": text_rows(0.5, 2, "n/a")}, "line 3: 'n/a' may be a label, or mean"),
        ([], {"train": text_rows("2,5", "4,25")}, "line 1: '2,5' may be one label, several or a"),
        ([], {"train": text_rows("a", "b", "A")}, "line 3: the label 'A' is 'a' elsewhere"),
        ([], {"train": text_rows(1, float("nan"))}, "line 2: the label is missing"),
        ([], {"train": text_rows(0, 1, "null")}, "line 3: 'null' may be a label, or mean"),
        (
            [],
            {"train": text_rows("a", "b", "\uff41.")},
            "line 3: the label '\uff41.' is 'a' elsewhere",
        ),
        ([], {"train": text_rows(*range(30))}, "30 different numbers may be classes or scores"),
        (["--output_dir=."], {}, "already holds"),
        (["--learning_rate=0"], {}, "must be a number above 0"),
        (['--config_overrides={"cell_size": 8}'], {}, "cannot set 'cell_size'"),
        (['--config_overrides={"head_input_layer": 3}'], {}, "must be from 0 to 2"),
    ],
)
def test_bad_input_stops_it_before_anything_is_written(flags, files, message, finetune, tmp_path):
    status, _, error = finetune("text", *flags, **files)
    assert (status, without_reports(error).count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "out").exists()
