import copy
import json

import h5py
import numpy as np
import pytest
import torch
from random_checkpoint import write_random_checkpoint
from transformers import AutoModel, AutoTokenizer

from modeling_elmo import import_checkpoint
from tests.support.models import SENTENCES, SMALL_BILM_TF, encode, layers_of


@pytest.fixture
def folder(tmp_path):
    write_random_checkpoint(tmp_path / "source", SMALL_BILM_TF)
    return tmp_path / "source"


def vectors(folder):
    model, tokenizer = import_checkpoint(folder)
    return layers_of(model, encode(tokenizer, SENTENCES))


def test_convert_writes_a_model_folder_with_its_own_card(elmo, folder, tmp_path):
    out = tmp_path / "out"
    assert elmo("convert", folder, out)[0] == 0
    batch = encode(AutoTokenizer.from_pretrained(out), SENTENCES)
    torch.testing.assert_close(layers_of(AutoModel.from_pretrained(out), batch), vectors(folder))
    card = (out / "README.md").read_text()
    assert "weights: `weights.hdf5`" in card
    assert "have changed" not in card
    assert "no softmax" in elmo("evaluate", folder / "options.json", "--model", out)[2]
    assert "already holds" in elmo("convert", folder, out)[2]


def test_files_as_they_are_published_and_saved(folder):
    expected = vectors(folder)
    (folder / "options.json").unlink()
    text = json.dumps(SMALL_BILM_TF, indent=1).replace("\n", "\r\n")
    (folder / "elmo_2x24_options.json").write_bytes(text.encode("utf-8-sig"))
    (folder / "weights.hdf5").rename(folder / "Model.HDF5")
    for clutter in ("meta.json", "._Model.HDF5", "elmo_softmax_weights.hdf5"):
        (folder / clutter).write_text("not needed")
    assert torch.equal(vectors(folder), expected)


def test_a_single_layer_without_its_wrapper(tmp_path):
    lstm = {**SMALL_BILM_TF["lstm"], "n_layers": 1}
    write_random_checkpoint(tmp_path, {**SMALL_BILM_TF, "lstm": lstm})
    expected = vectors(tmp_path)
    with h5py.File(tmp_path / "weights.hdf5", "r+") as file:
        for rnn in ("RNN_0/RNN", "RNN_1/RNN"):
            file.move(f"{rnn}/MultiRNNCell/Cell0/LSTMCell", f"{rnn}/LSTMCell")
    assert torch.equal(vectors(tmp_path), expected)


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
        ("lstm", "dim", 10**9, r"has shape \(16, 96\)"),
        ("lstm", "dim", -1, r"options\.json: cell_size is -1"),
        ("char_cnn", "n_highway", 1, "no place for CNN_high_1"),
        ("char_cnn", "n_highway", 3, "has no CNN_high_2"),
        ("char_cnn", "filters", [[1, 4], [3, 4], [7, 8]], "W_cnn_1 has shape"),
        ("char_cnn", "filters", 7, "not in bilm-tf's form"),
        ("char_cnn", "embedding", {}, "has no 'dim'"),
    ],
)
def test_options_that_disagree_with_the_weights(folder, section, key, value, message):
    options = copy.deepcopy(SMALL_BILM_TF)
    options[section][key] = value
    (folder / "options.json").write_text(json.dumps(options))
    with pytest.raises(ValueError, match=message):
        import_checkpoint(folder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.hdf5", lambda data: data[: len(data) // 2], r"weights\.hdf5 is cut off"),
        ("weights.hdf5", lambda _: b"<html>404</html>", "not an HDF5 file"),
        ("options.json", lambda _: b"<html>404</html>", r"options\.json is not JSON"),
        ("options.json", lambda _: b"[]", "not in bilm-tf's form"),
    ],
)
def test_damaged_files(folder, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        import_checkpoint(folder)


def test_missing_and_ambiguous_files(folder):
    (folder / "other_weights.hdf5").touch()
    with pytest.raises(ValueError, match=r"both other_weights\.hdf5 and weights\.hdf5"):
        import_checkpoint(folder)
    (folder / "options.json").unlink()
    with pytest.raises(ValueError, match=r"has no options\.json"):
        import_checkpoint(folder)


@pytest.mark.parametrize(
    ("kind", "message"), [("link", "has no char_embed"), ("storage", "itself"), ("nan", "NaN")]
)
def test_a_tensor_must_be_finite_and_in_the_file_itself(folder, tmp_path, kind, message):
    (tmp_path / "outside").write_bytes((folder / "weights.hdf5").read_bytes())
    outside = str(tmp_path / "outside")
    with h5py.File(folder / "weights.hdf5", "r+") as file:
        del file["char_embed"]
        if kind == "link":
            file["char_embed"] = h5py.ExternalLink(outside, "char_embed")
        elif kind == "storage":
            file.create_dataset("char_embed", (261, 4), "f4", external=[(outside, 0, 261 * 16)])
        else:
            file["char_embed"] = np.full((261, 4), np.nan, "f4")
    with pytest.raises(ValueError, match=message):
        import_checkpoint(folder)
