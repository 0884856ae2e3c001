"""Resuming, bounded memory, and the options that a long run needs."""

import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from modeling_elmo import TaskPredictor, output_folder
from modeling_elmo.data.labelled.examples import Example
from modeling_elmo.training.finetune import inputs
from modeling_elmo.training.finetune.checkpoints import FinetuningFolder
from modeling_elmo.training.finetune.inputs import hold_out
from modeling_elmo.training.finetune.loop import BestEpochCallback
from modeling_elmo.training.finetune.settings import FinetuningSettings
from modeling_elmo.training.finetune.trainer import TaskTrainer
from tests.support.hub import local_hub
from tests.support.processes import run_python
from tests.support.tasks import records, results, write_records

DROPOUT = '--config_overrides={"head_size": 8}'


def stop_at(monkeypatch, step):
    def stop(self, args, state, control, **_):
        if state.global_step == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(BestEpochCallback, "on_step_begin", stop)


@pytest.mark.parametrize(
    ("kind", "more", "step", "saved"),
    [("token", [], 6, 5), ("text", [], 9, 8), ("text", ["--gradient_accumulation_steps=2"], 5, 4)],
)
def test_a_stopped_run_ends_as_it_would_have(kind, more, step, saved, finetune, monkeypatch):
    flags = DROPOUT, "--num_train_epochs=3", "--save_steps=4", "--validation_file=test.jsonl", *more
    rows = list(records(kind, 40))
    assert finetune(kind, *flags, "--output_dir=whole", train=rows)[0] == 0
    with monkeypatch.context() as patch:
        stop_at(patch, step)
        assert finetune(kind, *flags, train=rows)[0] == 130
    assert not Path("out/config.json").exists()
    Path("out/checkpoint-99").mkdir()  # This one was being written.
    for changed, reason in (({"train": rows[1:]}, "its examples"), ({"train": rows}, "--seed")):
        assert f"differs in {reason}" in finetune(kind, *flags, "--seed=1", **changed)[2]
    status, output, _ = finetune(kind, *flags, train=rows)
    assert (status, f"Resuming from out/checkpoint-{saved}." in output) == (0, True)
    whole, resumed = ({p.name: p.read_bytes() for p in Path(x).iterdir()} for x in ("whole", "out"))
    assert resumed == whole


def test_a_run_that_began_without_its_starting_taggers_types_goes_on(finetune, monkeypatch):
    rows = list(records("token", 40))
    assert finetune("token", "--output_dir=first", "--num_train_epochs=1", train=rows)[0] == 0
    rows = [{**x, "tags": [tag.replace("pet", "beast") for tag in x["tags"]]} for x in rows]
    flags = "token", "--model=first", "--num_train_epochs=2", "--save_steps=2", "--no_augmentation"
    flags += "--no_raw_text", "--word_splitting=punctuation"
    with monkeypatch.context() as patch:  # This is how release 0.3.0 began it.
        stop_at(patch, 3)
        patch.setattr(inputs, "are_bio", lambda _: False)
        settings = FinetuningSettings.training_settings
        patch.setattr(
            FinetuningSettings,
            "training_settings",
            lambda self: {k: x for k, x in settings(self).items() if k != "--augmentation"},
        )
        assert finetune(*flags, train=rows, test=rows)[0] == 130
    assert "Resuming from" in finetune(*flags, train=rows, test=rows)[1]
    assert set(TaskPredictor("out").labels) == {"O", "B-beast", "I-beast"}


def test_a_run_that_read_its_cells_trimmed_goes_on(finetune, monkeypatch):
    rows = [(" a cat", "x"), ('"a\r\ncow"', "y")] * 10

    def write(rows):
        Path("a.csv").write_bytes("\n".join(map(",".join, [("text", "label"), *rows])).encode())

    flags = "text", "--train_file=a.csv", "--validation_file=a.csv", "--test_file=a.csv"
    write((text.strip().replace("\r", ""), label) for text, label in rows)
    with monkeypatch.context() as patch:
        stop_at(patch, 4)
        assert finetune(*flags)[0] == 130
    write(rows)
    assert "Resuming from out/checkpoint-3" in finetune(*flags)[1]


def test_a_checkpoint_that_was_not_completed_leaves_the_one_before(finetune, monkeypatch):
    complete = FinetuningFolder.complete

    def fail_later(self, step, *more):
        if step > 5:
            raise OSError("No space left on device")
        complete(self, step, *more)

    rows = list(records("text", 40))
    with monkeypatch.context() as patch:
        patch.setattr(FinetuningFolder, "complete", fail_later)
        assert finetune("text", train=rows)[0] == 1
    assert "Resuming from out/checkpoint-5." in finetune("text", train=rows)[1]


def test_two_runs_cannot_share_a_folder(finetune, monkeypatch):
    monkeypatch.setattr(output_folder, "_LOCK_SECONDS", 0)
    Path("out").mkdir()
    with FileLock("out/.lock"):
        assert "Another run is writing to out" in finetune("text")[2]


@pytest.mark.parametrize("kind", ["token", "text"])
def test_a_batch_in_parts_takes_the_same_step(kind, finetune, monkeypatch):
    gradients, sizes, compute_loss = [], [], TaskTrainer.compute_loss

    def measure(self, model, inputs, **options):
        sizes.append(inputs["input_ids"].numel())
        return compute_loss(self, model, inputs, **options)

    def keep(self, *_, **__):
        gradients.append([w.grad.clone() for w in self._model.parameters() if w.grad is not None])
        raise KeyboardInterrupt

    monkeypatch.setattr(TaskTrainer, "compute_loss", measure)
    monkeypatch.setattr(BestEpochCallback, "on_pre_optimizer_step", keep)
    for words in (4096, 20, 5):  # The last is less than any one text.
        finetune(kind, f"--batch_words={words}", "--batch_size=40", train=list(records(kind, 40)))
    assert sizes[0] > 200
    assert max(sizes[1:]) <= 20
    for found in gradients[1:]:
        torch.testing.assert_close(found, gradients[0], atol=1e-5, rtol=1e-3)


def test_it_stops_early_by_the_chosen_score(finetune, tmp_path):
    flags = "--metric_for_best_model=eval_majority_accuracy", "--early_stopping_patience=2"
    status, output, _ = finetune(
        "text", *flags, "--num_train_epochs=9", train=[*records("text", 20)]
    )
    assert (status, output.count(": loss"), results(tmp_path, "eval")["epoch"]) == (0, 3, 1)


def test_the_schedule_reaches_a_tracker(finetune):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    flags = "--report_to=tensorboard", "--lr_scheduler_type=constant", "--warmup_steps=2", "--bf16"
    assert finetune("text", *flags, "--num_train_epochs=2", train=[*records("text", 30)])[0] == 0
    (run,) = Path("out/runs").iterdir()
    events = EventAccumulator(str(run)).Reload()
    assert len(events.Scalars("eval/accuracy")) == 2
    assert len({event.value for event in events.Scalars("train/learning_rate")}) == 1
    assert {x.dtype for x in load_file("out/model.safetensors").values()} == {torch.float32}


@pytest.mark.parametrize(("weights", "expected"), [(None, "ham"), ('{"spam": 30}', "spam")])
def test_class_weights_tip_an_undecided_text(weights, expected, finetune, elmo):
    rows = [{"text": "the cat", "label": "ham" if n % 5 else "spam"} for n in range(80)]
    flags = ["--validation_file=test.jsonl", "--num_train_epochs=1"]
    flags += [f"--class_weights={weights}"] * bool(weights)
    assert finetune("text", *flags, train=rows, test=rows[:2])[0] == 0
    assert (
        json.loads(elmo("predict", "test.jsonl", "-", "--model=out")[1].split("\n")[0])["label"]
        == expected
    )


@pytest.mark.parametrize(
    ("kind", "line"), [("token", "- B-pet: `2.0"), ("multi", "- pet: `"), ("text", "- cat: `")]
)
def test_balanced_weights_are_on_the_card(kind, line, finetune):
    flags = "--class_weights=balanced", '--config_overrides={"use_crf": false}'
    rows = [row for row in records(kind, 40) if len(row.get("tokens", "sixsix")) == 6]
    assert finetune(kind, *flags, "--num_train_epochs=1", train=rows)[0] == 0
    assert line in Path("out/README.md").read_text()


def test_the_held_out_tenth_has_each_class_in_proportion():
    labels = ["a"] * 160 + ["b"] * 30 + ["c"] * 10 + ["only"]
    examples = [Example(n, [str(n)], label) for n, label in enumerate(labels)]
    found = Counter(example.label for example in hold_out("x", examples)[1])
    assert found == {"a": 17, "b": 3, "c": 1}
    scores = [Example(n, [str(n)], f"{n}.5") for n in range(100)]
    assert [each.line // 10 for each in hold_out("x", scores)[1]] == list(range(10))
    assert hold_out("x", scores, stratify=False) != hold_out("x", scores)


def test_the_finished_model_is_pushed(untrained, tmp_path):
    train = write_records(tmp_path / "train", records("text", 20))
    flags = f"--model={untrained}", f"--train_file={train}", f"--output_dir={tmp_path}/out"
    command = "finetune", "--task=text", *flags, "--push_to_hub", "--hub_model_id=me/pets"
    with local_hub() as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": 0, "HF_TOKEN": "x"}
        run_python("-m", "modeling_elmo", *command, **variables)
    assert hub.repos["me/pets"].keys() == {x.name for x in (tmp_path / "out").glob("[!.]*")}


@pytest.mark.parametrize(
    ("kind", "flag", "message"),
    [
        ("text", "--metric_for_best_model=r2", "must be one of accuracy, f1"),
        ("text", "--report_to=nowhere", "Check --report_to"),
        ("text", "--fp16", "fp16 needs a GPU"),
        ("text", '--class_weights={"cat": -1}', "a number above 0"),
        ("text", '--class_weights={"rat": 2}', "names 'rat'"),
        ("token", "--class_weights=balanced", "no CRF"),
        ("text", "--test_split=test", "is for --dataset_name"),
    ],
)
def test_bad_flags(kind, flag, message, finetune):
    status, _, error = finetune(kind, flag)
    assert (status, message in error) == (1, True), error
