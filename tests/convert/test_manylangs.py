import json
import os

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from modeling_elmo import import_checkpoint
from tests.support.models import assert_same_vectors, imported_layers, layers_alone

SENTENCES = [
    ["the", "cat", "sat", "今天", "."],
    ["", " ", "\u3000", "a\u3000b", "😀", "<bos>", "<eos>", "<oov>", "<pad>", "<S>", "sinh viên"],
    ["c" * 47, "c" * 48, "c" * 60],
]
CHARACTERS = [*"tac", "<oov>", "\u3000", *"今hes.", "<bos>", "<eos>", "<bow>", "<eow>", "<pad>"]
WORDS = ["<oov>", "<bos>", "<eos>", "<pad>", "the", "cat", "sinh viên", "c" * 48]


@pytest.fixture
def write(manylangs, tmp_path):
    """Writes a random checkpoint with the package's own classes."""
    from elmoformanylangs.frontend import Model
    from elmoformanylangs.modules.embedding_layer import EmbeddingLayer

    def write(encoder=(), **embedder):
        options = {
            "encoder": {"name": "elmo", "projection_dim": 6, "dim": 10, "n_layers": 2},
            "token_embedder": {"name": "cnn", "activation": "relu", "filters": [[1, 4], [7, 5]]},
            "dropout": 0.1,
        }
        options["encoder"].update({"cell_clip": 3, "proj_clip": 3, **dict(encoder)})
        sizes = {"n_highway": 2, "word_dim": 3, "char_dim": 4, "max_characters_per_token": 50}
        options["token_embedder"].update({**sizes, **embedder})
        layers = []
        for kind, symbols in (("word", WORDS), ("char", CHARACTERS)):
            size = options["token_embedder"][f"{kind}_dim"]
            rows = {symbol: row for row, symbol in enumerate(symbols)}
            layers.append(EmbeddingLayer(size, rows, normalize=False) if size else None)
            lines = "".join(f"{symbol}\t{row}\n" for symbol, row in rows.items())
            (tmp_path / f"{kind}.dic").write_text(lines, "utf-8")
        model = Model(options, *layers)
        for name, module in model.named_children():
            weights = {key: 0.6 * torch.randn_like(x) for key, x in module.state_dict().items()}
            torch.save(weights, tmp_path / f"{name}.pkl", _use_new_zipfile_serialization=False)
        (tmp_path / "cnn.json").write_text(json.dumps(options))
        (tmp_path / "config.json").write_text('{"config_path": "/gone/cnn.json"}')
        return tmp_path

    return write


def test_the_reference_outputs_survive_conversion(references, elmo, tmp_path):
    assert elmo("convert", references / "checkpoints/manylangs", tmp_path)[0] == 0
    model, tokenizer = AutoModel.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    folder = references / "checkpoints/manylangs_expected"
    expected = load_file(folder / "outputs.safetensors")
    for i, words in enumerate(json.loads((folder / "sentences.json").read_bytes())):
        assert_same_vectors(layers_alone(model, tokenizer, words), expected[f"layers.{i}"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"word_dim": 0},
        {"char_dim": 0},
        {"activation": "tanh", "n_highway": 0, "max_characters_per_token": 9},
        {"encoder": {"n_layers": 3, "cell_clip": 0.4, "proj_clip": 0.2}},
        {"encoder": {"n_layers": 1, "dim": 6, "cell_clip": 0, "proj_clip": 0}},
    ],
    ids=str,
)
def test_equals_the_real_package(manylangs, write, options):
    folder = write(**options)
    peer, ours = manylangs.Embedder(str(folder)), import_checkpoint(folder)
    for words in SENTENCES:
        peer.model.encoder.reset_states()
        assert_same_vectors(layers_alone(*ours, words), peer.sents2elmo([words], -2)[0])


def test_without_its_options_the_shapes_serve(write):
    folder = write()
    expected = imported_layers(folder, sentences=SENTENCES)
    (folder / "cnn.json").unlink()
    assert torch.equal(imported_layers(folder, sentences=SENTENCES), expected)
    assert "assumed" in str(import_checkpoint(folder)[0].config.provenance)


def test_lexicons_as_they_are_saved(write):
    folder = write()
    expected = imported_layers(folder, sentences=SENTENCES)
    for name in ("char.dic", "word.dic"):
        text = (folder / name).read_text("utf-8").replace("\u3000\t", "")
        (folder / name).write_bytes(f"{text}\n".replace("\n", "\r\n").encode("utf-8-sig"))
    assert torch.equal(imported_layers(folder, sentences=SENTENCES), expected)


def test_a_line_separator_is_part_of_a_word(write):
    folder = write()
    expected = layers_alone(*import_checkpoint(folder), ["x\u2028y"])
    path = folder / "word.dic"
    path.write_text(path.read_text("utf-8").replace("cat", "x\u2028y"), "utf-8")
    model, tokenizer = import_checkpoint(folder)
    assert tokenizer.convert_tokens_to_ids("x\u2028y") == WORDS.index("cat")
    assert not torch.equal(layers_alone(model, tokenizer, ["x\u2028y"]), expected)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("word.dic", lambda data: data + b"more\t8\n", r"word\.dic, line 9: row 8 is past the end"),
        ("word.dic", lambda data: data[: data.index(b"cat")], "lists 5 symbols, but .* 8 rows"),
        ("char.dic", lambda _: b"<html>", r"char\.dic, line 1: this is not a symbol"),
        ("encoder.pkl", lambda data: data[:900], r"encoder\.pkl is cut off"),
        ("cnn.json", lambda data: data.replace(b'ers": 2', b'ers": 1'), "no place for .*layer_1"),
    ],
)
def test_damaged_files(write, name, damage, message):
    folder = write()
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        import_checkpoint(folder)


def test_a_pickle_is_never_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesAFolder()}, tmp_path / "encoder.pkl")
    with pytest.raises(ValueError, match="never run"):
        import_checkpoint(tmp_path)
    assert not (tmp_path / "ran").exists()
