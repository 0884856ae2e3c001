import json
import re
from random import Random

import label_text
from transformers import AutoModelForTokenClassification

from modeling_elmo.training.teachers.task_teacher import TaskTeacher
from tests.support.teachers import save, tiny_bert


def test_tweets_keep_their_own_labels_without_the_sign_before_a_name(tmp_path):
    names = dict(enumerate(["O", "B-MISC", "I-MISC"]))
    teacher = save(tmp_path / "bert", *tiny_bert(AutoModelForTokenClassification, id2label=names))
    (tmp_path / "a.txt").write_text("the cat wants a mouse .\n" * 9)
    (tmp_path / "a.conll").write_text("@\tB-PER\nada\tB-PER\nin\tO\n#Paris:\tB-LOC\n")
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
    forms = [label_text.restyled(words, tags, draw) for _ in range(2000)]
    texts = {" ".join(own) for own, _ in forms}
    assert {"They left oslo", "They left OSLO", "They Left Oslo", "Oslo", "Left"} < texts
    assert "They left Oslo oslo@they.com" in texts
    for own, own_tags in forms:
        assert own_tags == ["B-LOC" if word.lower() == "oslo" else "O" for word in own]


def test_a_made_up_result_has_only_organisations_or_places_and_numbers():
    labelled = [(["Ada", "joined", "Real", "Madrid"], ["B-PER", "O", "B-ORG", "I-ORG"])] * 800
    rows = list(map(" ".join, label_text.sports_results(labelled, Random(0))))
    assert {row.count("Madrid") for row in rows} == {1, 2}
    assert all(re.fullmatch(r"(Real Madrid( \d\d?)+ ?)+", row) for row in rows)


def test_an_address_is_never_an_entity(tmp_path):
    model, tokenizer = tiny_bert(AutoModelForTokenClassification, id2label={0: "O", 1: "I-PER"})
    model.classifier.bias.data[1] = 100
    teacher = TaskTeacher(str(save(tmp_path / "bert", model, tokenizer)), tags_words=True)
    words = ["Ada", "ada@example.org", "King", "https://example.org", "www.example.org"]
    ((_, tags),) = label_text.model_labelled(teacher, [words])
    assert tags == ["B-PER", "O", "B-PER", "O", "O"]
