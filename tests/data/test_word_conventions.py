"""Raw text is split as the training words were, in Python, in a saved folder and in Node."""

import json
import random
import runpy
import shutil
import subprocess

import pytest
from tokenizers import Tokenizer

from modeling_elmo import ElmoTokenizer, InputError
from modeling_elmo.convert.onnx.runner_files import write_runners
from modeling_elmo.data.formats.raw_text import located
from modeling_elmo.data.word_conventions import learn_conventions
from modeling_elmo.model import words as rules
from modeling_elmo.model.conventions import Conventions
from modeling_elmo.model.words import split_words, word_offsets
from tests.support.models import small

FAMILY, THUMB, FLAG = "👨\u200d👩\u200d👧", "👍🏽", "🇳🇴"
EVERYTHING = Conventions(
    whole=("Mr.", ":)", "b/c"),
    initials=("a.", "a.a."),
    inner=("a-a", "0,0", "a'a"),
    leading=("@a", "anti-a"),
    trailing=("0%",),
    repeats=(".", "!", "?"),
    prefixes=("l'",),
    suffixes=("n't", "'s"),
    contractions=("can not", "0 pm"),
    dictionary=("北京", "北京大学", "แมว"),
)
PIECES = [
    *"aZé5 \n.,-'’@%!?:)/_\\]^北京大学แมวเカタ\u0301\u00ad\u200b\u200d\ufeff\ufe0f\x00\x85",  # noqa: RUF001
    *["Mr.", "n't", "cannot", "pm", "l'", "www.", "a@b.org", "http://", FAMILY, THUMB, FLAG],
]


def learned(*sentences, earlier=None):
    return learn_conventions([(x.split(), None) for x in sentences * 2], earlier or Conventions())


def random_texts(count):
    draw = random.Random(0)
    return ["".join(draw.choices(PIECES, k=draw.randrange(30))) for _ in range(count)]


@pytest.mark.parametrize(
    ("training", "text", "expected"),
    [
        (
            "Mr. Berg left the U.S. today .",
            "Mr. Li left the U.K. now.",
            "Mr. Li left the U.K. now .",
        ),
        ("J. Li left AT&T today .", "K. Wu left H&M.", "K. Wu left H&M ."),
        ("Mr. Berg left .", "MR. LI, mr. li", "MR. LI , mr. li"),
        ("the U . S . and the U . K . won", "the U.N. won", "the U . N . won"),
        ("On Sat. he sat and sat", "On Sat. he sat.", "On Sat. he sat ."),
        ("Coca-Cola rose", "Anne-Marie - she", "Anne-Marie - she"),
        ("a well - known far - off e-mail list - serv", "ill-timed e-book", "ill - timed e-book"),
        ("I do n't know Ann 's name", "Isn’t it Bo's?", "Is n’t it Bo 's ?"),  # noqa: RUF001
        ("I don 't know", "Isn't it?", "Isn 't it ?"),
        ("I don't know", "Isn't it?", "Isn't it ?"),
        ("l' eau vient -il d' ici", "L'ami va-t-il d'abord", "L' ami va - t -il d' abord"),
        ("z.B. am 3. Mai", "d.h. am 3. Juni", "d.h. am 3. Juni"),
        ("@ada says #hello ... !!", "@bo: #bye.... a#b", "@bo : #bye .... a # b"),
        ("ฉัน ชอบ แมว", "แมวชอบฉัน", "แมว ชอบ ฉัน"),
        ("北京 北京大学 很 大", "北京大学在北京。", "北京大学 在 北京 。"),
        ("私 は 東京 です", "東京のコーヒーです", "東京 の コーヒー です"),
    ],
)
def test_conventions_carry_over_to_new_words(training, text, expected):
    assert split_words(text, learned(training)) == expected.split()


def test_only_raw_text_teaches_contractions():
    words, text = "I can not come at 5 pm".split(), "I cannot come at 5pm"
    rule = learn_conventions([(words, located(words, text, {}).offsets)] * 3, Conventions())
    assert split_words("Cannot at 11pm", rule) == ["Can", "not", "at", "11", "pm"]
    assert split_words("cannot", learned(" ".join(words))) == ["cannot"]


def test_earlier_conventions_stand_until_the_words_contradict_them():
    earlier = learned("Mr. Berg does n't drink Coca-Cola")
    assert learned("It rained", earlier=earlier) == earlier
    later = learned("Mr . Li is well - known", earlier=earlier)
    assert split_words("Mr. X-Y isn't", later) == "Mr . X - Y is n't".split()


def test_no_name_address_or_number_is_saved():
    rule = learned("O'Secret and Secret-Name wrote to secret@example.org at 555-0199 , Secret, ok")
    assert not any(part in json.dumps(rule.to_dict()).lower() for part in ("secret", "555"))


@pytest.mark.parametrize("rule", [Conventions(), EVERYTHING], ids=["default", "learned"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See https://a.org/x_(y)?q=1&r=é.", ["See", "https://a.org/x_(y)?q=1&r=é", "."]),
        ("(www.a.no), b.com/c!", ["(", "www.a.no", ")", ",", "b.com/c", "!"]),
        ("To ann.lee+x@mail.example.com.", ["To", "ann.lee+x@mail.example.com", "."]),
        ("_Helmut Kohl_ a_b@c.de", ["_", "Helmut", "Kohl", "_", "a_b@c.de"]),
        ("见http://a.cn/b和", ["见", "http://a.cn/b", "和"]),
        (f"ok{THUMB}{FAMILY}{FLAG}{FLAG}❤\ufe0f", ["ok", THUMB, FAMILY, FLAG, FLAG, "❤\ufe0f"]),
        ("co\u00adop and\u200bso \ufeffon \u200d \u3164\ufe0f", ["co\u00adop", "and", "so", "on"]),
        ("می\u200cروم हिन्दी", ["می\u200cروم", "हिन्दी"]),
    ],
)
def test_what_holds_in_every_corpus(rule, text, expected):
    assert split_words(text, rule) == expected


def test_no_visible_character_is_lost_even_when_a_text_is_split_in_parts(monkeypatch):
    text = " ".join(random_texts(300))
    offsets = word_offsets(text, EVERYTHING)
    covered = {n for start, end in offsets for n in range(start, end)}
    assert {x for n, x in enumerate(text) if n not in covered} <= set(
        " \n\u00ad\u200b\u200d\ufeff\ufe0f\0\x85"
    )
    monkeypatch.setattr(rules, "_PART_CHARACTERS", 200)
    assert word_offsets(text, EVERYTHING) == offsets


@pytest.mark.parametrize("unit", ["a", "a.", "a@", "www.", "-", "1,", "\u200d", "a\u0301", " "])
def test_a_text_that_repeats_itself_is_split(unit):
    text = unit * 20_000
    assert "".join(split_words(text, EVERYTHING)) == text.strip(" \u200d")


def test_every_reader_of_a_saved_tokenizer_splits_alike(tmp_path):
    ElmoTokenizer(word_splitting=EVERYTHING).save_pretrained(tmp_path)
    texts = random_texts(500)
    expected = [split_words(text, EVERYTHING) for text in texts]
    tokenizer = ElmoTokenizer.from_pretrained(tmp_path)
    assert (tokenizer.word_splitting, tokenizer.splitting_rule) == ("learned", EVERYTHING)
    plain = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode_batch(texts)
    for rows in tokenizer(texts).encodings, plain:
        found = [[x[a:b] for a, b in row.offsets[1:-1]] for x, row in zip(texts, rows, strict=True)]
        assert found == expected
    fixed = ElmoTokenizer.from_pretrained(tmp_path, word_splitting="whitespace")
    assert fixed.splitting_rule == "whitespace"
    write_runners(small()[0].config, tokenizer, None, tmp_path)
    spelling = json.loads((tmp_path / "spelling.json").read_text())
    own = runpy.run_path(str(tmp_path / "elmo_onnx.py"))["Tokenizer"](tmp_path, spelling)
    assert [[text[a:b] for a, b in own.offsets(text)] for text in texts] == expected
    if shutil.which("node") is None:
        pytest.skip("needs Node.js")
    words = f"{json.dumps(texts)}.map(split)"
    (tmp_path / "a.mjs").write_text(
        f"import {{split}} from './elmo.mjs'; console.log(JSON.stringify({words}))"
    )
    assert json.loads(subprocess.check_output(["node", "a.mjs"], cwd=tmp_path)) == expected


def test_stored_conventions_keep_their_meaning():
    stored = json.loads(
        """{"whole": ["Mr."], "initials": ["a."], "inner": ["a-a"], "leading": ["@a"],
        "trailing": ["0%"], "repeats": ["."], "prefixes": ["l'"], "suffixes": ["n't"],
        "contractions": ["can not"], "dictionary": ["北京"]}"""
    )
    rule = ElmoTokenizer(word_splitting="learned", conventions=stored).splitting_rule
    expected = "Mr. J. X-Y @z 5% ... l' a is n't can not 北京 1 , 2".split()
    assert split_words("Mr.J. X-Y @z 5%... l'a isn't cannot北京1,2", rule) == expected


def test_damaged_conventions_are_named():
    with pytest.raises(InputError, match="a bad 'whole'"):
        ElmoTokenizer(word_splitting="learned", conventions={"whole": "Mr."})
