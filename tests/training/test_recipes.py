from pathlib import Path

import pytest
import torch

from modeling_elmo import ElmoConfig, ElmoModel
from modeling_elmo.training.pretrain.recipes import shipped_recipes
from tests.support.runs import with_recipe
from tests.support.teachers import save, tiny_bert, write_glove

OUT = {"output_dir": Path("out")}


@pytest.mark.parametrize("name", shipped_recipes())
def test_each_recipe_names_its_data_and_trains_on_a_file_instead(elmo, stories, tmp_path, name):
    assert "https://" in shipped_recipes()[name].read_text()
    has_dataset = name not in ("starter", "english")  # Their text is not on the Hub.
    arguments = with_recipe(name, OUT if has_dataset else OUT | {"train_file": (Path("a"),)})
    assert bool(arguments.dataset_name) == has_dataset
    files = ["--train_file", stories / "train.txt", "--output_dir", tmp_path / "out"]
    small = ["--max_steps=2", "--per_device_train_batch_size=2"]
    if arguments.preset:
        ElmoConfig.from_preset(arguments.preset, **arguments.config_options())
        small += ["--preset=tiny"]
    if arguments.word_vectors:
        small += ["--word_vectors", write_glove(tmp_path / "v.txt", ["the"])]
    if arguments.teacher:
        small += ["--teacher", save(tmp_path / "bert", *tiny_bert()), "--cache_dir", tmp_path]
    status, _, error = elmo("pretrain", name, *files, *small)
    assert status == 0, error


def test_the_paper_recipe_has_the_papers_model():
    arguments = with_recipe("paper", OUT)
    with torch.device("meta"):
        model = ElmoModel(ElmoConfig.from_preset(arguments.preset, **arguments.config_options()))
    assert round(model.num_parameters() / 1e6, 1) == 93.6


def test_flags_override_a_recipe(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(
        b"\xef\xbb\xbfTrain-File: [a, b]\r\nlearning_rate: 4e-3\r\nmax_steps: 9\r\ndropout: 0.3\r\n"
        b"keep_line_order: true\r\nconfig_overrides: {cell_size: 7, num_negatives: 5}\r\n"
    )
    name = str(tmp_path / "mine.yaml")
    arguments = with_recipe(name, OUT)
    assert (arguments.train_file, arguments.learning_rate) == ((Path("a"), Path("b")), 0.004)
    flags = {"num_train_epochs": 2, "keep_line_order": False, "config_overrides": '{"dropout": 0}'}
    arguments = with_recipe(name, OUT | flags)
    assert (arguments.max_steps, arguments.keep_line_order) == (None, False)
    assert arguments.config_options() == {"cell_size": 7, "num_negatives": 5, "dropout": 0}
    (tmp_path / "held.yaml").write_text("validation_file: v\nconfig_overrides: {dropout: 1e-1}")
    arguments = with_recipe(str(tmp_path / "held.yaml"), OUT | {"train_file": (Path("c"),)})
    assert (arguments.validation_file, arguments.config_options()) == (
        (Path("v"),),
        {"dropout": 0.1},
    )
    arguments = with_recipe(name, OUT | {"model_name_or_path": "m"})
    assert arguments.config_options() == {"num_negatives": 5, "dropout": 0.3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nmax_steps: [", "line 2: this is not YAML"),
        ("a: !!python/name:os.system", "line 1: this is not YAML"),
        ("epochs: 3", "There is no setting 'epochs'"),
        ("max_steps: 1.5", "max_steps must be a whole number, not '1.5'"),
        ("streaming: maybe", "streaming must be true or false, not 'maybe'"),
        ("optim: sgd", "optim is sgd, but must be one of"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(ValueError, match=f"r.yaml.*{message}"):
        with_recipe(str(tmp_path / "r.yaml"), OUT)
