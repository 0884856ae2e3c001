"""Word vectors, from their source through training to every way of using the saved folder."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForTokenClassification,
    AutoTokenizer,
    RobertaConfig,
    RobertaModel,
    RobertaTokenizer,
    ViTConfig,
    pipeline,
)

from modeling_elmo import Embedder, InputError
from modeling_elmo.cli.main import main
from modeling_elmo.convert.word_vectors.table import import_word_vectors
from modeling_elmo.model.word_vectors import WordVectors
from tests.support.models import SENTENCES, assert_same_vectors, encode, layers_of, story_lines
from tests.support.processes import run_python
from tests.support.runs import command, perplexities, weights
from tests.support.tasks import records, write_records
from tests.support.teachers import save, tiny_bert, write_glove

KNOWN = list(dict.fromkeys(" ".join(story_lines(50, seed=0)).split()))
TEXTS = [*SENTENCES, story_lines(1, seed=0)[0].split() * 5]
HEAD = '--config_overrides={"head_size": 16, "head_dropout": 0}', "--batch_size=8"


def vectors_of(table, words):
    module = WordVectors(**table.shape)
    module.load_state_dict(table.weights)
    return module(torch.from_numpy(table.pieces.rows(words)))


def run(*arguments):
    assert main(list(map(str, arguments))) == 0


@pytest.fixture(scope="module")
def folders(stories, tmp_path_factory):
    """`lm` has a compact table of BERT's pieces, and `tagger` also a file's. Both are gone."""
    root = tmp_path_factory.mktemp("vectors")
    save(root / "bert", *tiny_bert())
    run(
        *command(
            stories / "train.txt",
            root / "lm",
            "--max_steps=8",
            "--word_vectors",
            root / "bert",
            "--compact_word_vectors",
        )
    )
    files = "--train_file", write_records(root / "tags.jsonl", records("token", 40))
    flags = "--word_vectors", write_glove(root / "glove.txt", KNOWN), "--num_train_epochs=1", *HEAD
    run(
        "finetune",
        "--task=token",
        "--model",
        root / "lm",
        *files,
        "--output_dir",
        root / "tagger",
        *flags,
    )
    shutil.rmtree(root / "bert")
    (root / "glove.txt").unlink()
    return root


def test_a_files_word_is_found_as_written_and_else_in_lower_case(tmp_path):
    (tmp_path / "v.txt").write_text("us 1 0\nUS 3 0\nthe 2 6\n")
    table = import_word_vectors(str(tmp_path / "v.txt"), 10)
    found = vectors_of(table, ["us", "US", "Us", "THE", "other", ""])
    centred = torch.tensor([[-1.0, -2], [1, -2], [-1, -2], [0, 4], [0, 0], [0, 0]])
    torch.testing.assert_close(found, centred / (26 / 6) ** 0.5)


def test_a_models_word_is_the_mean_of_its_pieces(tmp_path):
    model, tokenizer = tiny_bert()
    table = import_word_vectors(str(save(tmp_path, model, tokenizer)), 1)
    source = model.get_input_embeddings().weight.detach()
    source = (source - source.mean(dim=0)) / (source - source.mean(dim=0)).std(correction=0)
    words = ["cat", "The", "isn't", "Zürich", "银行"]
    ids = tokenizer(words, add_special_tokens=False)["input_ids"]
    torch.testing.assert_close(
        vectors_of(table, words), torch.stack([source[n].mean(0) for n in ids])
    )


def test_a_wide_byte_level_table_keeps_its_main_components_and_each_words_space(tmp_path):
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(story_lines(50, seed=0), 300, show_progress=False)
    learned = json.loads(learner.to_str())["model"]
    tokenizer = RobertaTokenizer(learned["vocab"], list(map(tuple, learned["merges"])))
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    model = RobertaModel(RobertaConfig(vocab_size=len(tokenizer), hidden_size=264, **sizes))
    with torch.no_grad():
        model.get_input_embeddings().weight[:, :8] = 0  # Only these need be lost.
    table = import_word_vectors(str(save(tmp_path, model, tokenizer)), 1)
    assert table.pieces.rows(["cat"])[0, :2].tolist() == [tokenizer.vocab["Ġcat"] + 1, 0]
    before, after = (
        torch.pdist(model.get_input_embeddings().weight),
        torch.pdist(table.weights["weight"][1:]),
    )
    assert table.shape["size"] == 256
    torch.testing.assert_close(after / after.mean(), before / before.mean(), rtol=1e-3, atol=1e-4)


def test_sources_without_a_table_or_without_the_texts_words_are_refused(
    elmo, stories, trained, tmp_path
):
    ViTConfig().save_pretrained(tmp_path / "vit")
    for source, message in [
        (tmp_path / "vit", "has no subword embeddings"),
        (trained, "has no subword embeddings"),
        (save(tmp_path / "bare", tiny_bert()[0]), "has no tokenizer"),
        ("glove.6B.txt", "does not exist"),
        ("nobody/nothing", "is neither here nor on the Hub"),
        (write_glove(tmp_path / "zh.txt", ["银行"]), "No word of train.txt has a vector"),
    ]:
        status, _, error = elmo(
            *command(stories / "train.txt", tmp_path / "out", "--word_vectors", source)
        )
        assert (status, message in error) == (1, True), error
        assert not (tmp_path / "out").exists()


def test_training_leaves_the_tables_as_they_were(folders, tmp_path):
    bert = import_word_vectors(str(save(tmp_path, *tiny_bert())), 1, compact=True)
    glove = import_word_vectors(str(write_glove(tmp_path / "v.txt", KNOWN)), 99)
    for name in ("lm", "tagger"):
        for part, expected in bert.weights.items():
            assert weights(folders / name)[f"elmo.token_encoder.frozen_vectors.{part}"].equal(
                expected
            )
    assert weights(folders / "tagger")["head_vectors.weight"].equal(glove.weights["weight"])
    for auto in (AutoModel, AutoModelForTokenClassification):
        loaded = auto.from_pretrained(folders / "tagger").named_parameters()
        assert {w.requires_grad for name, w in loaded if "_vectors.weight" in name} == {False}


@pytest.mark.parametrize("name", ["lm", "tagger"])
def test_the_fast_paths_give_the_plain_outputs_and_gradients(folders, name):
    auto = AutoModelForCausalLM if name == "lm" else AutoModelForTokenClassification
    model = auto.from_pretrained(folders / name)
    batch = encode(AutoTokenizer.from_pretrained(folders / name), TEXTS)
    results = []
    for implementation in ("plain", "torch", "auto"):
        model.set_implementation(implementation)
        loss = model(**batch, labels=batch["input_ids"] % 3).loss
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        results.append([loss, *torch.autograd.grad(loss, trained)])
    for found in results[1:]:
        torch.testing.assert_close(found, results[0], rtol=1e-3, atol=1e-5)
    width = model.config.word_vectors["size"]
    names = [name for name, weight in model.named_parameters() if weight.requires_grad]
    projection = results[0][1 + names.index("elmo.token_encoder.projection.weight")]
    assert projection[:, -width:].abs().max() > 1e-4


@pytest.mark.parametrize("name", ["lm", "tagger"])
@torch.no_grad()
def test_embedder_padding_and_onnx_agree_with_the_model(elmo, folders, name, tmp_path):
    model, tokenizer = (a.from_pretrained(folders / name) for a in (AutoModel, AutoTokenizer))
    batch = encode(tokenizer, TEXTS)
    rows = [tokenizer(words, is_split_into_words=True) for words in TEXTS]
    assert tokenizer.pad(rows, return_tensors="pt")["char_ids"].equal(batch["char_ids"])
    layers = layers_of(model, batch)
    for row, found in enumerate(Embedder(folders / name, batch_words=16).embed(TEXTS, "all")):
        assert_same_vectors(found, layers[:, row, 1 : 1 + len(TEXTS[row])])

    assert elmo("export", folders / name, tmp_path / "onnx", "--format=onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    batch = encode(AutoTokenizer.from_pretrained(tmp_path / "onnx"), TEXTS)
    inputs = {each.name: np.asarray(batch[each.name]) for each in session.get_inputs()}
    assert_same_vectors(session.run(["hidden_states"], inputs)[0], layers, 1e-4)
    assert "word vectors" in elmo("export", folders / name, tmp_path / "tf", "--format=bilm-tf")[2]


def test_the_folder_runs_as_remote_code_without_the_package(folders, tmp_path):
    script = (
        "import sys; sys.modules['modeling_elmo'] = None\n"
        "from transformers import pipeline\n"
        "tag = pipeline('token-classification', sys.argv[1], trust_remote_code=True)\n"
        "tag.save_pretrained('again')\n"
        "batch = tag.tokenizer('the Cat wants zebras', return_tensors='pt')\n"
        "print(tag.model(**batch, labels=0 * batch['input_ids']).loss.item())"
    )
    found = float(run_python("-c", script, folders / "tagger", cwd=tmp_path))
    tag = pipeline("token-classification", tmp_path / "again")
    batch = tag.tokenizer("the Cat wants zebras", return_tensors="pt")
    assert found == pytest.approx(
        tag.model(**batch, labels=0 * batch["input_ids"]).loss.item(), rel=1e-4
    )


def test_a_head_reads_the_token_encoders_table_and_then_its_own(folders):
    model = AutoModelForTokenClassification.from_pretrained(folders / "tagger")
    batch = encode(AutoTokenizer.from_pretrained(folders / "tagger"), TEXTS)
    rows = batch["char_ids"][..., model.config.max_word_length :]
    shared, own = model.elmo.token_encoder.frozen_vectors, model.head_vectors
    expected = torch.cat([shared(rows[..., :-1]), own(rows[..., -1:])], dim=2)
    assert model.encode(**batch, token_type_ids=None).word_vectors.equal(expected)


def test_commands_that_predict_words_work(elmo, folders):
    assert elmo("generate", "the", "--model", folders / "lm", "--max_new_tokens=3")[0] == 0
    assert elmo("substitute", "the _ wants", "--model", folders / "lm")[0] == 0


def test_a_missing_file_of_pieces_is_named(folders, tmp_path):
    shutil.copytree(folders / "lm", tmp_path / "lm", ignore=shutil.ignore_patterns("word_pieces.*"))
    with pytest.raises(InputError, match=r"lacks word_pieces\.json"):
        Embedder(tmp_path / "lm")


def test_a_heads_table_goes_with_its_head(elmo, folders, stories, tmp_path):
    start = "--model", folders / "tagger", "--train_file"
    run("pretrain", *start, stories / "train.txt", "--output_dir", tmp_path / "lm", "--max_steps=1")
    flags = "--task=token", "--num_train_epochs=1", "--output_dir", tmp_path / "tagger"
    run("finetune", *start, folders / "tags.jsonl", *flags, "--new_head")
    for name in ("lm", "tagger"):
        config = Embedder(tmp_path / name).model.config
        assert (bool(config.word_vectors), config.head_word_vectors) == (True, None)


def test_vectors_added_to_a_trained_model_change_nothing_until_it_trains(
    elmo, trained, stories, tmp_path
):
    flags = "--train_file", stories / "train.txt", "--max_steps=1", "--learning_rate=0"
    flags += "--word_vectors", write_glove(tmp_path / "v.txt", KNOWN)
    run("pretrain", "--model", trained, *flags, "--output_dir", tmp_path / "out")
    before, after = (
        perplexities(elmo, stories / "valid.txt", m) for m in (trained, tmp_path / "out")
    )
    assert after == pytest.approx(before, rel=1e-5)
    error = elmo("pretrain", "--model", tmp_path / "out", *flags, "--output_dir", tmp_path / "b")[2]
    assert "has word vectors, and keeps them" in error


def test_a_run_resumes_only_with_its_own_vectors(elmo, stories, tmp_path):
    def resume(steps, words):
        vectors = "--word_vectors", write_glove(tmp_path / "v.txt", words)
        return elmo(
            *command(stories / "train.txt", tmp_path / "out", "--max_steps", steps, *vectors)
        )

    assert resume(1, KNOWN)[0] == 0
    assert "Resuming" in resume(2, KNOWN)[1]
    assert "it had other --word_vectors" in resume(3, KNOWN[::-1])[2]


@pytest.mark.parametrize("frozen", [[], ["--freeze_bilm"]])
def test_a_head_labels_unseen_words_by_their_vectors(untrained, tmp_path, frozen):
    draw = np.random.default_rng(0)
    words = ["".join(draw.choice(list("abcdefgh"), 6)) for _ in range(300)]
    labels = draw.integers(2, size=300).tolist()
    lines = (
        f"{word} {label} {draw.normal() / 9}\n" for word, label in zip(words, labels, strict=True)
    )
    (tmp_path / "v.txt").write_text("".join(lines))
    rows = [{"text": word, "label": label} for word, label in zip(words, labels, strict=True)]
    files = (
        "--train_file",
        write_records(tmp_path / "rows.jsonl", rows),
        "--output_dir",
        tmp_path / "out",
    )
    flags = "--word_vectors", tmp_path / "v.txt", "--num_train_epochs=2", "--learning_rate=0.01"
    run("finetune", "--task=text", "--model", untrained, *files, *flags, *HEAD, *frozen)
    assert json.loads((tmp_path / "out/eval_results.json").read_text())["eval_accuracy"] > 0.95
