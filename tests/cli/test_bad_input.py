"""Bad input gets one line with the cause and the cure, before any training, and nothing changes."""

import pytest

from modeling_elmo import ElmoTokenizer
from modeling_elmo.training.pretrain.loop import TrainingLoop
from tests.support.models import SMALL_FLAGS
from tests.support.reports import without_reports

NO_TEXT = ["pretrain", "--output_dir=out", "--max_steps=1", *SMALL_FLAGS]
GOOD = [*NO_TEXT, "--train_file=good.txt"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.txt").write_text("a b a b c\n")
    (tmp_path / "empty.txt").write_text("\n \n")
    (tmp_path / "latin.txt").write_bytes(b"a a\ncaf\xe9\n")
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/weights.safetensors").touch()
    (tmp_path / "taken/thesis.tex").write_text("mine")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*NO_TEXT, "--train_file=empty.txt"], "empty.txt has no words. Give"),
        ([*GOOD, "--train_file=gone.txt"], "gone.txt does not exist. Check"),
        ([*GOOD, "--train_file=*.gone"], "*.gone has no file to read. Check"),
        (NO_TEXT, "Give the text in one way"),
        ([*GOOD, "--dataset_name=a/b"], "Give the text in one way"),
        ([*NO_TEXT, "--dataset_name=no/such"], "The dataset no/such (train) cannot be read"),
        (["pretrain", "--train_file=good.txt"], "--output_dir is missing"),
        ([*GOOD, "--column=text"], "has no column 'text'. Leave out"),
        ([*GOOD, "--vocab_file=empty.txt"], "No word of empty.txt occurs"),
        ([*GOOD, "--max_sentence_length=2"], "Raise --max_sentence_length"),
        ([*GOOD, "--cache_dir=good.txt/below"], "set --cache_dir"),
        ([*GOOD, "--load_best_model_at_end"], "needs held-out text"),
        ([*GOOD, "--report_to=abacus"], "abacus is not an installed tracker"),
        ([*GOOD, "--model_name_or_path=taken"], "cannot set 'cell_size' of a trained model"),
        ([*GOOD, "--train_file", "a.txt", "mine.yaml"], "Put a recipe before the flags"),
        (["convert", "taken/weights.safetensors", "out"], "Give its folder"),
        ([*GOOD, "--word_dropout=1"], "must be below 1"),
        ([*GOOD, "no-recipe"], "one of the recipes english, mrpc, paper, starter"),
        ([*GOOD, "good.txt"], "good.txt is not a recipe"),
        ([*GOOD, "--train_file=latin.txt"], "latin.txt, line 2: this is not UTF-8 text. Save"),
        ([*GOOD, "--validation_file=latin.txt"], "latin.txt, line 2"),
        ([*GOOD, "--validation_file=empty.txt"], "empty.txt has no words"),
        ([*GOOD, "--min_count=3"], "nothing to predict. Use"),
        ([*GOOD, "--output_dir=taken"], "taken already holds thesis.tex. Name"),
        ([*GOOD, "--output_dir=good.txt"], "good.txt is a file. Name"),
        ([*GOOD, "--output_dir=good.txt/below"], "cannot be written"),
        ([*GOOD, '--config_overrides={"cell_size": 0}'], "cell_size is 0, but must be"),
        ([*GOOD, '--config_overrides={"cell_sise": 9}'], "cannot set 'cell_sise'. It sets"),
        ([*GOOD, '--config_overrides={"cell_size": 1000000000000}'], "at most 65,536"),
        ([*GOOD, "--config_overrides=cell_size=9"], "must be a JSON object"),
        ([*GOOD, "--dropout=1.5"], "dropout is 1.5, but must be"),
        ([*GOOD, "--max_steps=0"], "--max_steps is 0, but must be"),
        ([*GOOD, "--learning_rate=nan"], "--learning_rate is nan"),
        (["evaluate", "gone.txt", "--model=taken"], "gone.txt does not exist"),
        (["evaluate", "good.txt", "--model=taken"], "taken has no options.json"),
        (["evaluate", "good.txt", "--model=no/such/folder"], "folder does not exist"),
        (["evaluate", "good.txt", "--model=taken", "--device=abacus"], "no device 'abacus'"),
        (["evaluate", "good.txt", "--model=good.txt"], "good.txt cannot be unpacked"),
        (["evaluate", "good.txt", "--model=./typo"], "./typo does not exist"),
        (["convert", "taken", "x" * 300], "too long"),
        (["convert", "taken", "out"], "taken has no options.json"),
    ],
)
def test_one_short_error(elmo, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(TrainingLoop, "run", lambda *_: pytest.fail("training began"))
    before = snapshot(tmp_path)
    status, _, error = elmo(*arguments)
    assert (status, without_reports(error).count("\n")) == (1, 1)
    assert message in error
    assert snapshot(tmp_path) == before


def left_in(folder):
    return [path.name for path in folder.glob("*") if path.name != ".lock"]


def test_a_diverged_model_is_not_saved(elmo, tmp_path):
    status, _, error = elmo(*GOOD, "--learning_rate=1e4")
    assert (status, left_in(tmp_path / "out")) == (1, [])
    assert "Lower --learning_rate" in error
    assert elmo(*GOOD)[0] == 0


def test_a_failed_save_leaves_nothing_half_written(elmo, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ElmoTokenizer, "save_pretrained", full_disk)
    status, _, error = elmo(*GOOD)
    assert (status, left_in(tmp_path / "out")) == (1, [])
    assert "No space left" in error
