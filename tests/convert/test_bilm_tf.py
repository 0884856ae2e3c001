import copy
import json

import h5py
import numpy as np
import pytest
import torch
from random_checkpoint import write_random_checkpoint
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from modeling_elmo import import_checkpoint
from tests.support.models import SENTENCES, SMALL_BILM_TF, encode, imported_layers, layers_of


def test_convert_writes_a_model_folder_with_its_own_card(elmo, published, tmp_path):
    out = tmp_path / "out"
    assert elmo("convert", published, out)[0] == 0
    batch = encode(AutoTokenizer.from_pretrained(out), SENTENCES)
    torch.testing.assert_close(
        layers_of(AutoModel.from_pretrained(out), batch), imported_layers(published)
    )
    card = (out / "README.md").read_text()
    assert "weights: `weights.hdf5`" in card
    assert "have changed" not in card
    assert "no softmax" in elmo("evaluate", published / "options.json", "--model", out)[2]
    assert "already holds" in elmo("convert", published, out)[2]


def test_files_as_they_are_published_and_saved(published):
    expected = imported_layers(published)
    (published / "options.json").unlink()
    text = json.dumps(SMALL_BILM_TF, indent=1).replace("\n", "\r\n")
    (published / "elmo_2x24_options.json").write_bytes(text.encode("utf-8-sig"))
    (published / "weights.hdf5").rename(published / "Model.HDF5")
    for clutter in ("meta.json", "._Model.HDF5", "elmo_softmax_weights.hdf5"):
        (published / clutter).write_text("not needed")
    assert torch.equal(imported_layers(published), expected)


def test_a_single_layer_without_its_wrapper(tmp_path):
    lstm = {**SMALL_BILM_TF["lstm"], "n_layers": 1}
    write_random_checkpoint(tmp_path, {**SMALL_BILM_TF, "lstm": lstm})
    expected = imported_layers(tmp_path)
    with h5py.File(tmp_path / "weights.hdf5", "r+") as file:
        for rnn in ("RNN_0/RNN", "RNN_1/RNN"):
            file.move(f"{rnn}/MultiRNNCell/Cell0/LSTMCell", f"{rnn}/LSTMCell")
    assert torch.equal(imported_layers(tmp_path), expected)


def test_a_word_level_model_keeps_each_words_row(tmp_path):
    write_random_checkpoint(tmp_path, {"lstm": SMALL_BILM_TF["lstm"], "n_tokens_vocab": 5})
    with pytest.raises(ValueError, match=r"has no vocab\.txt"):
        import_checkpoint(tmp_path)
    (tmp_path / "vocab.txt").write_text("</S>\n<S>\nthe\n!!!MAXTERMID\n<UNK>\nbank\n")
    model, tokenizer = import_checkpoint(tmp_path)
    tokens = layers_of(model, encode(tokenizer, [["bank", "new", "the"]]))[0, 0, :, :8]
    with h5py.File(tmp_path / "weights.hdf5") as file:
        assert tokens.tolist() == file["embedding"][...][[1, 4, 3, 2, 0]].tolist()
    (tmp_path / "vocab.txt").write_text("</S>\n<S>\nthe\n<UNK>\nthe\n")
    with pytest.raises(ValueError, match="line 5: 'the' is already a word"):
        import_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("lstm", "n_layers", 1, "no place for RNN_0/RNN/MultiRNNCell/Cell1"),
        ("lstm", "n_layers", 3, "has no RNN_0/RNN/MultiRNNCell/Cell2"),
        ("lstm", "dim", 60_000, r"has shape \(16, 96\)"),
        ("lstm", "dim", -1, r"options\.json: cell_size is -1"),
        ("char_cnn", "n_highway", 1, "no place for CNN_high_1"),
        ("char_cnn", "n_highway", 3, "has no CNN_high_2"),
        ("char_cnn", "filters", [[1, 4], [3, 4], [7, 8]], "W_cnn_1 has shape"),
        ("char_cnn", "filters", 7, "not in bilm-tf's form"),
        ("char_cnn", "embedding", {}, "has no 'dim'"),
    ],
)
def test_options_that_disagree_with_the_weights(published, section, key, value, message):
    options = copy.deepcopy(SMALL_BILM_TF)
    options[section][key] = value
    (published / "options.json").write_text(json.dumps(options))
    with pytest.raises(ValueError, match=message):
        import_checkpoint(published)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.hdf5", lambda data: data[: len(data) // 2], r"weights\.hdf5 is cut off"),
        ("weights.hdf5", lambda _: b"<html>404</html>", "not an HDF5 file"),
        ("options.json", lambda _: b"<html>404</html>", r"options\.json is not JSON"),
        ("options.json", lambda _: b"[]", "not in bilm-tf's form"),
    ],
)
def test_damaged_files(published, name, damage, message):
    (published / name).write_bytes(damage((published / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        import_checkpoint(published)


def test_missing_and_ambiguous_files(published):
    (published / "other_weights.hdf5").touch()
    with pytest.raises(ValueError, match=r"both other_weights\.hdf5 and weights\.hdf5"):
        import_checkpoint(published)
    (published / "options.json").unlink()
    with pytest.raises(ValueError, match=r"has no options\.json"):
        import_checkpoint(published)


@pytest.mark.parametrize(
    ("kind", "message"), [("link", "has no char_embed"), ("storage", "itself"), ("nan", "NaN")]
)
def test_a_tensor_must_be_finite_and_in_the_file_itself(published, tmp_path, kind, message):
    (tmp_path / "outside").write_bytes((published / "weights.hdf5").read_bytes())
    outside = str(tmp_path / "outside")
    with h5py.File(published / "weights.hdf5", "r+") as file:
        del file["char_embed"]
        if kind == "link":
            file["char_embed"] = h5py.ExternalLink(outside, "char_embed")
        elif kind == "storage":
            file.create_dataset("char_embed", (261, 4), "f4", external=[(outside, 0, 261 * 16)])
        else:
            file["char_embed"] = np.full((261, 4), np.nan, "f4")
    with pytest.raises(ValueError, match=message):
        import_checkpoint(published)


@pytest.fixture
def softmax(published):
    """Its weight and bias, for five words, the markers among them in bilm-tf's order."""
    weight, bias = torch.randn(5, 8), torch.randn(5)
    (published / "vocab.txt").write_text("</S>\n<S>\n<UNK>\nthe\nbank\n")
    with h5py.File(published / "softmax_weights.hdf5", "w") as file:
        file["softmax/W"], file["softmax/b"] = weight.numpy(), bias.numpy()
    return weight, bias


def test_a_softmax_and_its_vocabulary_make_a_language_model(elmo, published, softmax, tmp_path):
    for name in ("vocab.txt", "softmax_weights.hdf5"):
        (published / name).rename(tmp_path / name)
    files = ["--softmax-file", tmp_path / "softmax_weights.hdf5"]
    assert "no vocab.txt" in elmo("convert", published, tmp_path / "lm", *files)[2]
    files += ["--vocab-file", tmp_path / "vocab.txt"]
    assert elmo("convert", published, tmp_path / "lm", *files)[0] == 0

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "lm")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "lm")
    batch = encode(tokenizer, [["the", "bank"]])
    ids = tokenizer.convert_tokens_to_ids(["</S>", "<S>", "<UNK>", "the", "bank"])
    output, tops = model(**batch), layers_of(model.elmo, batch)[-1].chunk(2, dim=-1)
    for logits, top in zip((output.logits, output.backward_logits), tops, strict=True):
        expected = torch.nn.functional.linear(top, *softmax).softmax(dim=-1)
        torch.testing.assert_close(logits.softmax(dim=-1)[..., ids], expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("softmax/W", np.zeros((8, 5), "f4"), r"softmax/W has shape \(8, 5\), not \(5, 8\)"),
        ("softmax/b", np.zeros(6, "f4"), "the 5 words of vocab.txt"),
        ("softmax/W_1", np.zeros((5, 8), "f4"), "no place for softmax/W_1"),
    ],
)
@pytest.mark.usefixtures("softmax")
def test_a_softmax_of_any_other_layout_is_refused(published, name, value, message):
    with h5py.File(published / "softmax_weights.hdf5", "r+") as file:
        file.pop(name, None)
        file[name] = value
    with pytest.raises(ValueError, match=message):
        import_checkpoint(published)


@pytest.mark.parametrize("name", ["weights.hdf5", "options.json"])
def test_a_git_lfs_pointer_is_called_one(published, name):
    (published / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    for source in (published, published / name):
        with pytest.raises(ValueError, match=f"{name} is a Git LFS pointer.* `git lfs pull`"):
            import_checkpoint(source)


@pytest.mark.parametrize(
    ("text", "rows"),
    [("a\n\nb\n\n", {"a": 3, "b": 5}), ("a\n\nb\nc\n", {"a": 3, "c": 5}), ("\n\nb\n", {"b": 5})],
)
def test_a_blank_line_in_a_vocabulary_keeps_any_row_that_it_has(tmp_path, text, rows):
    write_random_checkpoint(tmp_path, {"lstm": SMALL_BILM_TF["lstm"], "n_tokens_vocab": 6})
    (tmp_path / "vocab.txt").write_text(f"<S>\n</S>\n<UNK>\n{text}")
    model, tokenizer = import_checkpoint(tmp_path)
    with h5py.File(tmp_path / "weights.hdf5") as file:
        for word, row in rows.items():
            found = model.token_encoder.word_embedding.weight[tokenizer.look_up(word)]
            assert found.tolist() == file["embedding"][row].tolist()


@pytest.mark.parametrize(
    ("folder", "names", "rule"),
    [
        ("cache/x", ("options_file", "weights_file"), "character"),
        ("SeqVec/model", ("options.json", "weights.hdf5"), "character"),
        ("data/uniref50_v2", ("options.json", "weights.hdf5"), "character"),
        ("english/model", ("options.json", "weights.hdf5"), "punctuation"),
    ],
)
def test_seqvec_as_its_tools_leave_it(published, tmp_path, folder, names, rule):
    (folder := tmp_path / folder).mkdir(parents=True)
    files = [folder / name for name in names]
    for old, new in zip(("options.json", "weights.hdf5"), files, strict=True):
        (published / old).rename(new)
    for source in (folder, files, *files):
        assert import_checkpoint(source)[1].word_splitting == rule


def test_a_small_file_that_declares_a_huge_tensor(published):
    with h5py.File(published / "weights.hdf5", "r+") as file:
        file.create_dataset("huge", (2**20, 2**20), "f4", chunks=True)
    with pytest.raises(ValueError, match="more than 8 GiB"):
        import_checkpoint(published)
