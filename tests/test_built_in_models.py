"""The models that come with the package."""

import hashlib
import json
import shutil
from pathlib import Path

import package_model
import pytest
import torch
from huggingface_hub import ModelCard
from model_credits import CREDITS
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from modeling_elmo import (
    ENGLISH_NER_PATH,
    ENGLISH_PATH,
    STARTER_PATH,
    Embedder,
    InputError,
    Predictor,
    TaskPredictor,
    finetune,
)
from modeling_elmo.convert.catalogue import BUILT_IN
from modeling_elmo.loading import load
from tests.support.models import assert_same_vectors
from tests.support.runs import with_recipe
from tests.support.tasks import records, write_records

# A built-in model's name always means the same weights, so these never change.
CHECKSUMS = {
    "english": "0be536dd0e189a00",
    "english-ner": "75acefbacb136e73",
    "starter": "690f725081f5be81",
}


def config_of(name):
    return json.loads(Path(BUILT_IN[name], "config.json").read_text("utf-8"))


@pytest.mark.parametrize("name", BUILT_IN)
def test_its_weights_are_the_released_ones_and_its_card_has_its_credits(name):
    shards = sorted(Path(BUILT_IN[name]).glob("*.safetensors"))
    assert (
        hashlib.sha256(b"".join(map(Path.read_bytes, shards))).hexdigest()[:16] == CHECKSUMS[name]
    )
    assert config_of(name)["provenance"]["credits"] == CREDITS[name]
    card = ModelCard.load(Path(BUILT_IN[name], "README.md"))
    assert card.data.license == "cc-by-sa-4.0"
    assert [x["name"] for x in CREDITS[name] if x["role"] == "teacher"][-1] in card.text


def test_they_are_small():
    def size(*folders):
        return sum(path.lstat().st_size for folder in folders for path in Path(folder).iterdir())

    assert size(STARTER_PATH) <= 12_000_000
    assert size(ENGLISH_PATH, ENGLISH_NER_PATH) <= 35_000_000


@pytest.mark.parametrize("name", ["starter", "english"])
def test_it_is_its_recipes_model(name):
    config = config_of(name)
    recipe = with_recipe(name, {"train_file": (Path("a"),), "output_dir": Path("b")})
    assert recipe.config_options().items() <= config.items()
    assert bool(config.get("word_vectors")) == bool(recipe.word_vectors)
    sections = {title: dict(facts) for title, facts in config["provenance"]["sections"]}
    assert sections["training"]["steps"] == recipe.max_steps
    assert sections["teacher"]["name"] == recipe.teacher


@pytest.mark.parametrize("name", BUILT_IN)
def test_its_name_and_its_path_give_the_same_float32_vectors(name):
    batch = AutoTokenizer.from_pretrained(BUILT_IN[name])(["The bank closed."], return_tensors="pt")
    vectors = AutoModel.from_pretrained(BUILT_IN[name])(**batch).last_hidden_state
    assert vectors.dtype == torch.float32
    assert_same_vectors(Embedder(name).embed(["The bank closed."])[0], vectors[0, 1:-1])


@pytest.mark.parametrize("name", ["starter", "english"])
def test_it_knows_english(name):
    good, bad = Predictor(name).score(["The dogs are barking.", "The dogs is barking."])
    assert good.forward_total < bad.forward_total
    assert good.backward_total < bad.backward_total


def test_english_ner_finds_each_kind_in_any_letter_case():
    text = "Dr. Maria Santos didn't join Toyota. She teaches Italian in the U.S. now."
    expected = {"Maria Santos": "PER", "Toyota": "ORG", "Italian": "MISC", "U.S.": "LOC"}
    for found in TaskPredictor("english-ner").predict([text, text.lower(), text.upper()]):
        assert {text[x["start"] : x["end"]]: x["label"] for x in found["entities"]} == expected


def test_english_ner_can_be_tuned_further_and_can_teach(tmp_path):
    texts = [f"Ada Lovelace sold {n} kites in Paris." for n in range(12)]
    examples = [(text, [(0, 12, "PER"), (len(text) - 6, len(text) - 1, "CITY")]) for text in texts]
    once = {"task": "token", "num_train_epochs": 1}
    tuned = finetune(**once, model="english-ner", train_file=examples, output_dir=tmp_path / "a")
    assert TaskPredictor(tuned).predict(["Grace Hopper left."])[0]["tags"][:2] == ["B-PER", "I-PER"]
    (tmp_path / "raw.txt").write_text("\n".join(texts))
    teaching = {"teacher": "english-ner", "unlabelled_file": tmp_path / "raw.txt"}
    taught = finetune(**once, **teaching, model="starter", output_dir=tmp_path / "b")
    assert "B-MISC" in TaskPredictor(taught).labels
    for folder in ("a", "b"):
        card = (tmp_path / folder / "README.md").read_text("utf-8")
        assert (card.count("Broad Twitter Corpus"), card.count("OpenStax")) == (1, 1)
        assert ENGLISH_NER_PATH not in card + (tmp_path / folder / "config.json").read_text("utf-8")


def test_a_new_type_does_not_take_over_one_that_the_examples_lack(tmp_path):
    drugs = "aspirin", "ibuprofen", "Prozac", "insulin", "codeine", "Lipitor"
    examples = [
        (f"{name} takes {drug} daily.", [(0, 7, "PER"), (14, 14 + len(drug), "DRUG")])
        for name in ("Ann Lee", "Raj Rao", "Ken Ito", "Eva Fox")
        for drug in drugs
    ]
    tuned = finetune(task="token", model="english-ner", train_file=examples, output_dir=tmp_path)
    (found,) = TaskPredictor(tuned).predict(["The Canadian nurse Jo Kim takes morphine daily."])
    expected = [("Canadian", "MISC"), ("Jo Kim", "PER"), ("morphine", "DRUG")]
    assert [(x["text"], x["label"]) for x in found["entities"]] == expected


def test_converting_a_tagger_keeps_its_head(elmo, tmp_path):
    assert elmo("convert", "english-ner", tmp_path)[0] == 0
    texts = ["Ada Lovelace wrote from London to AT&T."]
    (found,) = TaskPredictor(tmp_path).predict(texts)
    assert [found] == TaskPredictor("english-ner").predict(texts)
    assert [x["text"] for x in found["entities"]] == ["Ada Lovelace", "London", "AT&T"]
    assert ModelCard.load(tmp_path / "README.md").data.pipeline_tag == "token-classification"


def test_a_local_model_comes_first_but_a_folder_of_texts_does_not(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "english").mkdir()
    (folder / "letter.txt").write_text("Dear Ada")
    assert load("english")[0].config.word_vectors
    shutil.copy(trained / "model.safetensors", folder)
    with pytest.raises(InputError):  # Half of a user's model must not give way to another.
        load("english")
    shutil.copytree(trained, folder, dirs_exist_ok=True)
    assert not load("english")[0].config.word_vectors


@pytest.mark.parametrize("path", [STARTER_PATH, ENGLISH_PATH])
def test_a_copy_has_code_and_a_true_card(path, tmp_path):
    AutoModelForCausalLM.from_pretrained(path).save_pretrained(tmp_path)
    assert "auto_map" in json.loads((tmp_path / "config.json").read_text("utf-8"))
    assert (tmp_path / "auto_classes.py").is_file()
    card = (tmp_path / "README.md").read_text("utf-8")
    assert "CC BY-SA 4.0" in card
    assert "have changed" not in card


@pytest.mark.parametrize(("name", "rate"), [("starter", "0.0004"), ("english", "0.0001")])
def test_a_model_trained_from_it_names_its_licence_and_a_low_rate(name, rate, elmo, tmp_path):
    file = write_records(tmp_path / "x.jsonl", records("token", 20))
    flags = "--task=token", f"--model={name}", "--num_train_epochs=1", f"--train_file={file}"
    assert elmo("finetune", *flags, "--output_dir", tmp_path / "out")[0] == 0
    card = (tmp_path / "out/README.md").read_text("utf-8")
    assert ModelCard(card).data.license == "cc-by-sa-4.0"
    for credit in ("CC BY-SA 4.0", "Wikipedia's authors", "OpenStax", "Princeton", "apache-2.0"):
        assert card.count(credit) >= 1
    assert card.count("OpenStax") == 1
    assert f"tuned at {rate}" in card


def test_a_tagger_with_a_teacher_tunes_english_faster(elmo, task_models, tmp_path):
    (text := tmp_path / "raw.txt").write_text("".join(f"the cat saw {n} .\n" for n in range(20)))
    flags = "--task=token", "--model=english", "--num_train_epochs=1", f"--unlabelled_file={text}"
    teacher = f"--teacher={task_models['crf']}"
    assert elmo("finetune", *flags, teacher, "--output_dir", tmp_path / "out")[0] == 0
    assert "tuned at 0.0003" in (tmp_path / "out/README.md").read_text("utf-8")


def test_packaging_halves_a_model_and_changes_it_little(trained, tmp_path):
    package_model.main(["starter", str(trained), f"--output_dir={tmp_path}"])
    before, after = (folder / "model.safetensors" for folder in (trained, tmp_path))
    assert after.stat().st_size < 0.7 * before.stat().st_size
    (exact,), (rounded,) = (Embedder(x).embed(["the cat wants"]) for x in (trained, tmp_path))
    assert rounded == pytest.approx(exact, abs=0.02)
    assert not list(tmp_path.glob("*.py"))
