import json
from random import Random

import label_text
from transformers import AutoModelForTokenClassification

from tests.support.teachers import save, tiny_bert


def test_tweets_keep_their_own_labels_without_the_sign_before_a_name(tmp_path):
    names = dict(enumerate(["O", "B-MISC", "I-MISC"]))
    teacher = save(tmp_path / "bert", *tiny_bert(AutoModelForTokenClassification, id2label=names))
    (tmp_path / "a.txt").write_text("the cat wants a mouse .\n" * 9)
    (tmp_path / "a.conll").write_text("@\tB-PER\nada\tB-PER\nin\tO\n#Paris\tB-LOC\n")
    paths = (str(tmp_path / name) for name in ("a.txt", "a.conll", "out"))
    label_text.main([*paths, f"--teacher={teacher}"])
    train, validation = (
        list(map(json.loads, (tmp_path / f"out/{name}.jsonl").read_text().splitlines()))
        for name in ("train", "validation")
    )
    assert (len(train), len(validation)) == (8 + 3, 1)
    tweet = next(row for row in train if "ada" in row["tokens"])
    given = [pair for pair in zip(*tweet.values(), strict=True) if pair[1][2:] in ("PER", "LOC")]
    assert given == [("ada", "B-PER"), ("Paris", "B-LOC")]


def test_the_teachers_misc_never_replaces_a_given_label():
    merged = label_text.with_misc(["B-PER", "O", "O", "O"], ["B-MISC", "I-MISC", "B-MISC", "B-LOC"])
    assert merged == ["B-PER", "O", "B-MISC", "O"]


def test_every_style_keeps_each_word_with_its_tag():
    words, tags, draw = ["They", "left", "Oslo"], ["O", "O", "B-LOC"], Random(0)
    forms = [label_text.restyled(words, tags, draw) for _ in range(300)]
    assert len({tuple(own) for own, _ in forms}) == 5
    assert all(own == tags[-len(own) :] and found[-1].lower() == "oslo" for found, own in forms)
