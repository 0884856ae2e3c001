import bz2
import gzip
import lzma

import pytest
import zstandard

from modeling_elmo.data.formats.sentence_files import SentenceFile


def conllu(*rows):
    return "".join(f"{number}\t{word}" + 8 * "\t_" + "\n" for number, word in rows)


WORDS = [["I", "ca", "n't"], ["#", "New York"]]
FILES = {
    "a.txt": ("I can't\n\n a  b \n", ["I can't", "", "a  b"]),
    "a.conllu": (
        "# text = I can't\n"
        + conllu((1, "I"), ("2-3", "can't"), (2, "ca"), (3, "n't"), ("3.1", "go"))
        + "\n"
        + conllu((1, "#"), (2, "New York")),
        WORDS,
    ),
    "a.conll": ("-DOCSTART-\tO\n\nI\tO\nca\tO\nn't\tO\n\t\n#\tO\nNew York\tB\n", WORDS),
    "a.iob": ("I  P O\nca M O\n\n\ngo V O\n", [["I", "ca"], ["go"]]),
    "a.jsonl": ('{"Text": "a b"}\n\n["c"]\n"d"\n{"tokens": []}\n', ["a b", ["c"], "d", []]),
    "a.fasta": (">p1 first\nMK\nv*\n\n>empty\n>p3\nA-C\n", [["M", "K", "V"], [], ["A", "C"]]),
}
SAVINGS = {
    "": bytes,
    ".windows": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n").rstrip(),
    ".gz": gzip.compress,
    ".BZ2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": zstandard.compress,
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FILES)
def test_each_format_however_it_is_saved(tmp_path, name, saving):
    text, expected = FILES[name]
    path = tmp_path / (name.upper() if saving == ".windows" else name + saving)
    path.write_bytes(SAVINGS[saving](text.encode()))
    assert [sentence.content for sentence in SentenceFile(path)] == expected


def test_columns_and_ids(tmp_path):
    path = tmp_path / "file"
    path.write_text("1 a\n2 b\n")
    assert list(SentenceFile(path, "conll", "2")) == [(1, ["a", "b"], None)]
    path.write_text('\n{"n": 7, "body": "a", "text": "b"}\n')
    assert list(SentenceFile(path, "jsonl", "body", "n")) == [(2, "a", "7")]
    path.write_text(">sp|P1|X/Y name\nM\n")
    assert list(SentenceFile(path, "fasta")) == [(1, ["M"], "sp|P1|X/Y")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conllu", conllu((1, "a")) + "2\tb\n", "line 2: a CoNLL-U row has"),
        ("a.conllu", conllu((1, "a"), (3, "b")), "line 2: word 2 should come next"),
        ("a.conll", "a O\n\nb\n", "line 3: this row has 1 columns, but line 1 has 2"),
        ("a.conll", "1 a\n2 b\n", "line 1: .* --column 2"),
        ("a.jsonl", '"a"\n{\n', "line 2: this is not JSON"),
        ("a.jsonl", '{"body": "a"}\n', "line 1: it has no field text or"),
        ("a.jsonl", '{"text": "a", "tokens": []}\n', "line 1: it has both"),
        ("a.jsonl", '{"text": null}\n', "line 1: the sentence is not a string"),
        ("a.fasta", "MKV\n", "line 1: FASTA begins with a header"),
        ("a.fasta", ">a\nMK1\n", "line 2: '1' is not a residue"),
        ("a.fasta", ">a\nM\n>a\nK\n", "line 3: the id 'a' is on line 1 too"),
        ("a.txt", ">a\nMKVLAAGIVGL\n", "line 1: this looks like fasta"),
        ("a.txt", FILES["a.conllu"][0], "line 1: this looks like conllu"),
        ("a.txt", 5 * "word\tO\n", "line 1: this looks like conll,"),
        ("a.txt", '{"text": "a"}\n', "line 1: this looks like jsonl"),
    ],
)
def test_a_bad_line_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}, {message}"):
        list(SentenceFile(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "kind", "sentences", "words"),
    [
        ("ud/en_ewt-ud-dev.conllu.gz", None, 2001, 25_147),
        ("wnut17/wnut17train.conll", None, 3394, 62_730),
        ("wnut17/emerging.test.annotated", "conll", 1287, 23_394),
    ],
)
def test_published_corpora_have_their_published_sizes(references, name, kind, sentences, words):
    lengths = [len(s.content) for s in SentenceFile(references / "data" / name, kind)]
    assert (len(lengths), sum(lengths)) == (sentences, words)
