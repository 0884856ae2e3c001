"""Which words a table keeps, spaCy's models as a source, and compact tables."""

import json

import numpy as np
import pytest
import spacy
import torch

from modeling_elmo import InputError, finetune
from modeling_elmo.convert.word_vectors.table import import_word_vectors
from modeling_elmo.model.word_vectors import WordVectors
from tests.support.teachers import write_glove

WORDS = [f"w{number}" for number in range(20)]


def words_of(table):
    vocabulary = table.pieces.tokenizer.get_vocab()
    return sorted(vocabulary, key=vocabulary.get)


def vectors_of(table, words):
    module = WordVectors(**table.shape)
    module.load_state_dict(table.weights)
    return module(torch.from_numpy(table.pieces.rows(words)))


def write_spacy(folder, rows, **meta):
    """`rows` gives each word its row, whose first number is the row's own."""
    nlp = spacy.blank("en")
    data = np.float32([[n, n % 2] for n in range(max(rows.values(), default=-1) + 1)])
    if rows:
        nlp.vocab.vectors = spacy.vectors.Vectors(data=data, strings=nlp.vocab.strings)
    for word, row in rows.items():
        nlp.vocab.vectors.add(nlp.vocab.strings.add(word), row=row)
    nlp.meta.update(meta)
    nlp.to_disk(folder)
    return folder


@pytest.mark.parametrize("kind", ["file", "spacy"])
def test_the_commonest_words_of_the_text_and_of_the_language_are_kept(tmp_path, kind):
    source = write_glove(tmp_path / "v.txt", WORDS)
    if kind == "spacy":  # Its rows are in another order than its words.
        source = write_spacy(tmp_path / "model", {w: 19 - n for n, w in enumerate(WORDS)})
    counted = [(["w12", "other", "w9"], [2, 99, 1]), (["W17", "w15"], [5, 3])]
    table = import_word_vectors(str(source), 6, counted)
    assert words_of(table) == ["w0", "w1", "w2", "w12", "w15", "w17"]
    whole = import_word_vectors(str(source), 99, counted)
    assert words_of(whole) == WORDS
    ours, all_words = (torch.pdist(vectors_of(x, words_of(table))) for x in (table, whole))
    torch.testing.assert_close(ours / ours.mean(), all_words / all_words.mean())


def test_a_stopped_run_that_has_the_first_words_keeps_them(tmp_path):
    source, counted = str(write_glove(tmp_path / "v.txt", WORDS)), [(["w9"], [1])]
    first, chosen = (import_word_vectors(source, 3, text) for text in ((), counted))
    for table in first, chosen:
        resumed = import_word_vectors(source, 3, counted, resumed=table.checksum)
        assert (resumed.checksum, words_of(resumed)) == (table.checksum, words_of(table))
    assert (words_of(first), words_of(chosen)) == (["w0", "w1", "w2"], ["w0", "w1", "w9"])


def test_spellings_that_share_a_row_are_stored_once(tmp_path):
    rows = {"The": 0, "the": 0, "US": 1, "us": 2, "Us": 2, "NATO": 3, "Nato": 3}
    table = import_word_vectors(str(write_spacy(tmp_path, rows)), 99)
    assert words_of(table) == ["the", "US", "us", "nato"]
    assert table.pieces.rows(list(rows))[:, 0].tolist() == [row + 1 for row in rows.values()]


def test_a_package_is_found_by_name_is_credited_and_is_never_run(tmp_path, monkeypatch, untrained):
    (package := tmp_path / "xx_core_test_md").mkdir()
    (package / "__init__.py").write_text("raise SystemExit")
    sources = [
        {"name": "Text", "license": "commercial"},
        {"name": "Vectors", "license": "CC BY 4.0"},
    ]
    write_spacy(package / "model-1.0", {"cat": 0, "dog": 1}, license="MIT", sources=sources)
    monkeypatch.syspath_prepend(tmp_path)
    result = finetune(
        task="text",
        model=untrained,
        train_file=[("a cat", "x"), ("a dog", "y")] * 5,
        word_vectors="xx_core_test_md",
        compact_word_vectors=True,
        output_dir=tmp_path / "out",
    )
    config = json.loads((result.output_dir / "config.json").read_bytes())
    assert config["head_word_vectors"] == {"rows": 3, "size": 2, "max_pieces": 1, "code_bytes": 1}
    assert [x["license"] for x in config["provenance"]["credits"]] == ["cc-by-4.0"]


def test_what_is_no_usable_spacy_model_is_refused(tmp_path):
    (write_spacy(tmp_path / "cut", {"a": 0}) / "vocab/vectors").write_bytes(b"\x93NUMPY")
    for source, message in [
        (write_spacy(tmp_path / "small", {}), "has no table of words' vectors"),
        (tmp_path / "cut", "is damaged"),
        (tmp_path, "holds several spaCy models"),
        ("xx_core_web_lg", "python -m spacy download xx_core_web_lg"),
    ]:
        with pytest.raises(InputError, match=message):
            import_word_vectors(str(source), 9)


@pytest.mark.parametrize(("count", "size", "error"), [(200, 13, 1e-10), (2000, 20, 0.25)])
def test_a_compact_table_is_near_the_whole_one(tmp_path, count, size, error):
    words = [f"w{number}" for number in range(count)]
    source = str(write_glove(tmp_path / "v.txt", words, size))
    whole, compact = (import_word_vectors(source, count, compact=x) for x in (False, True))
    assert compact.checksum != whole.checksum
    assert compact.weights["codes"].shape == (count + 1, -(-size // 6))
    exact, near = (vectors_of(table, [*words, "unknown"]) for table in (whole, compact))
    assert (exact - near).square().mean() < error
    assert not near[-1].any()
