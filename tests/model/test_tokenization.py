import copy
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoTokenizer, DataCollatorWithPadding

from modeling_elmo import ElmoConfig, ElmoTokenizer
from modeling_elmo.model.words import word_splitter
from tests.support.models import WORDS, encode


def spelled(*body, width=50):
    return [259, *(code + 1 for code in body), 260, *[261] * (width - 2 - len(body))]


def unspell(char_ids):
    """The words of one row, read back from their bytes."""
    bodies = [word[1 : word.index(260)] if word[0] else None for word in char_ids]
    markers = {(257,): "<S>", (258,): "</S>"}
    return [
        None if body is None else markers.get(tuple(body)) or bytes(c - 1 for c in body).decode()
        for body in bodies
    ]


@pytest.fixture
def tokenizer():
    return ElmoTokenizer(WORDS)


def test_ids_spellings_and_mask(tokenizer):
    batch = tokenizer(["the é", ""], padding=True)
    assert dict(batch) == {
        "input_ids": [[1, 4, 3, 2], [1, 2, 0, 0]],
        "char_ids": [
            [spelled(256), spelled(*b"the"), spelled(0xC3, 0xA9), spelled(257)],
            [spelled(256), spelled(257), [0] * 50, [0] * 50],
        ],
        "attention_mask": [[1, 1, 1, 1], [1, 1, 0, 0]],
    }


@pytest.mark.parametrize(
    ("rule", "text", "words"),
    [
        ("punctuation", "Don't go, it's 'Zürich'!", "Don 't go , it 's ' Zürich ' !"),
        ("punctuation", "$3,000.50 in 2020. e-mail", "$ 3,000.50 in 2020 . e - mail"),
        ("punctuation", "नमस्ते\u00a0e\u0301t\u0301 می\u200cروم", "नमस्ते e\u0301t\u0301 می\u200cروم"),
        ("punctuation", "a <S> b", "a < S > b"),
        ("whitespace", " <unk>\tU.S.\r\ndon't ", "<unk> U.S. don't"),
        ("character", "MKV 银行", "M K V 银 行"),
    ],
)
def test_splitting_rules_with_offsets_and_word_ids(rule, text, words, tmp_path):
    ElmoTokenizer(word_splitting=rule).save_pretrained(tmp_path)
    encoding = AutoTokenizer.from_pretrained(tmp_path)(text, return_offsets_mapping=True)
    words = words.split(" ")
    assert unspell(encoding["char_ids"]) == ["<S>", *words, "</S>"]
    assert [text[start:end] for start, end in encoding["offset_mapping"][1:-1]] == words
    assert encoding.word_ids() == [None, *range(len(words)), None]


@pytest.mark.parametrize("rule", ["punctuation", "whitespace", "character"])
def test_only_what_python_calls_white_space_is_dropped(rule):
    text = "".join(chr(code) for code in range(0x3100))
    pieces = [word for word, _ in word_splitter(rule).pre_tokenize_str(text)]
    assert "".join(pieces) == "".join(text.split())


def test_a_given_word_is_one_position_whatever_it_holds(tokenizer):
    words = ["U.S.", "", "New York", " ", "the", "<PAD>", "<UNK>"]
    encoding = tokenizer(words, is_split_into_words=True, return_offsets_mapping=True)
    assert unspell(encoding["char_ids"])[1:-1] == words
    assert encoding.word_ids() == [None, *range(7), None]
    assert encoding["input_ids"] == [1, 3, 3, 3, 3, 4, 0, 3, 2]
    assert encoding["attention_mask"] == [1] * 9
    assert encoding["offset_mapping"][1:4] == [(0, 4), (0, 0), (0, 8)]


def test_a_literal_marker_is_the_marker():
    tokenizer = ElmoTokenizer(word_splitting="whitespace")
    for encoding in (tokenizer("<S> </S>"), tokenizer(["<S>", "</S>"], is_split_into_words=True)):
        assert encoding["input_ids"] == [1, 1, 2, 2]
        assert encoding["char_ids"] == [spelled(256)] * 2 + [spelled(257)] * 2
    assert unspell(tokenizer("a<S>b")["char_ids"]) == ["<S>", "a<S>b", "</S>"]


def test_a_long_word_is_cut_even_inside_a_character(tokenizer):
    encoding = tokenizer("a" * 10_000 + " " + "b" * 47 + "é", return_offsets_mapping=True)
    assert encoding["char_ids"][1:3] == [spelled(*b"a" * 48), spelled(*b"b" * 47, 0xC3)]
    assert encoding["offset_mapping"][1] == (0, 10_000)


def test_a_lone_surrogate_keeps_its_position_and_is_not_spelled(tokenizer):
    assert unspell(tokenizer("a \ud800 b")["char_ids"])[1:-1] == ["a", "", "b"]
    assert unspell(tokenizer(["a\udc80"], is_split_into_words=True)["char_ids"])[1:-1] == ["a"]


def test_empty_input(tokenizer):
    assert tokenizer(" ")["input_ids"] == [1, 2]
    assert tokenizer([], is_split_into_words=True)["input_ids"] == [1, 2]
    assert encode(tokenizer, [[]])["char_ids"].shape == (1, 2, 50)
    assert tokenizer([], padding=True, return_tensors="pt")["char_ids"].shape == (0, 0, 50)
    bare = tokenizer("", add_special_tokens=False, return_tensors="pt")
    assert (bare["input_ids"].shape, bare["char_ids"].shape) == ((1, 0), (1, 0, 50))


def test_pairs(tokenizer):
    for encoding in (
        tokenizer("the cat", "dog"),
        tokenizer(["the", "cat"], ["dog"], is_split_into_words=True),
    ):
        assert unspell(encoding["char_ids"]) == ["<S>", "the", "cat", "</S>", "<S>", "dog", "</S>"]
        assert encoding["token_type_ids"] == [0, 0, 0, 0, 1, 1, 1]
        assert encoding.sequence_ids() == [None, 0, 0, None, None, 1, None]
    assert tokenizer([("the cat", "dog")]) == tokenizer(["the cat"], ["dog"])
    assert unspell(tokenizer("cat", "dog", add_special_tokens=False)["char_ids"]) == ["cat", "dog"]


def test_truncation_and_overflow_keep_the_right_spellings(tokenizer):
    batch = tokenizer(
        ["why", "who"],
        ["v w x y z", "u"],
        truncation="only_second",
        max_length=8,
        stride=1,
        padding=True,
        return_overflowing_tokens=True,
    )
    assert batch["overflow_to_sample_mapping"] == [0, 0, 1]
    assert [unspell(row) for row in batch["char_ids"]] == [
        ["<S>", "why", "</S>", "<S>", "v", "w", "x", "</S>"],
        ["<S>", "why", "</S>", "<S>", "x", "y", "z", "</S>"],
        ["<S>", "who", "</S>", "<S>", "u", "</S>", None, None],
    ]
    tokenizer.truncation_side = "left"
    assert unspell(tokenizer("x y z", truncation=True, max_length=3)["char_ids"])[1] == "z"


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_stock_collator_pads_as_the_tokenizer_does(side):
    tokenizer = ElmoTokenizer(WORDS, padding_side=side)
    texts = ["the bank", "a river was here"]
    collated = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=4)(list(map(tokenizer, texts)))
    direct = tokenizer(texts, padding=True, pad_to_multiple_of=4, return_tensors="pt")
    assert direct["char_ids"].shape == (2, 8, 50)
    torch.testing.assert_close(dict(collated), dict(direct))


def test_a_table_of_characters(tmp_path):
    ElmoTokenizer(characters="ab银", max_word_length=5).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.char_vocab_size == 10
    assert tokenizer("银z abab")["char_ids"] == [
        [7, 5, 8, 9, 9],
        [7, 3, 4, 8, 9],
        [7, 1, 2, 1, 8],
        [7, 6, 8, 9, 9],
    ]


def test_added_tokens_are_whole_words(tokenizer, tmp_path):
    assert tokenizer.add_tokens(["rich", "bank"]) == 1
    tokenizer.add_special_tokens({"mask_token": "[MASK]"})
    tokenizer.save_pretrained(tmp_path)
    for each in (tokenizer, AutoTokenizer.from_pretrained(tmp_path)):
        assert each("Zürich rich")["input_ids"] == [1, 3, 11, 2]
        assert each(["[MASK]"], is_split_into_words=True)["input_ids"] == [1, 12, 2]
        assert each.decode([1, 4, 11, 12, 2], skip_special_tokens=True) == "the rich"


def test_habits_from_other_models_do_no_harm(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path, add_eos_token=True)
    tokenizer.add_bos_token = True
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(["the", ""], padding=True)
    assert batch["input_ids"] == [[1, 4, 2], [1, 2, 2]]
    assert batch == tokenizer.pad(tokenizer(["the", ""]))


def test_a_folder_without_a_tokenizer_does_not_give_an_empty_one(tmp_path):
    ElmoConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="Save or push the tokenizer too"):
        AutoTokenizer.from_pretrained(tmp_path)


def test_a_known_prefix_does_not_split_a_word(tokenizer):
    assert tokenizer.tokenize("thea banks bank") == ["<UNK>", "<UNK>", "bank"]


def test_copies_give_the_same_result(tokenizer):
    for kernel in (copy.deepcopy(tokenizer), pickle.loads(pickle.dumps(tokenizer))):
        assert kernel("the end.") == tokenizer("the end.")


def test_threads_with_different_settings_do_not_disturb_each_other(tokenizer):
    calls = [
        lambda: tokenizer([["U.S.", "a"], ["b"]], is_split_into_words=True, padding=True),
        lambda: tokenizer(["U.S. a", "b"]),
        lambda: tokenizer(["U.S. a", "b"], truncation=True, max_length=3),
        lambda: tokenizer(["U.S. a", "b"], padding=True, padding_side="left"),
    ]
    expected = [call() for call in calls]
    order = random.Random(0).choices(range(4), k=400)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda index: calls[index](), order))
    finally:
        sys.setswitchinterval(interval)
    assert results == [expected[index] for index in order]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ElmoTokenizer(word_splitting="words"), "punctuation, whitespace, character"),
        (lambda: ElmoTokenizer(max_word_length=2), "from 3"),
        (lambda: ElmoTokenizer(characters=["ab"]), "single code points"),
        (lambda: ElmoTokenizer("vocab.txt"), "list of words"),
        (lambda: ElmoTokenizer({"the": 0}), "begin with <PAD>"),
        (lambda: ElmoTokenizer()([["a", "b", "c"]]), "is_split_into_words=True"),
        (lambda: ElmoTokenizer(add_eos_token=False), "add_special_tokens=False"),
        (lambda: ElmoTokenizer()("a", padding="max_length"), "Give max_length"),
        (lambda: ElmoTokenizer().train_new_from_iterator(["a"], 9), "whole words"),
        (lambda: ElmoTokenizer()(["a", None]), "Entry 1"),
        (lambda: ElmoTokenizer()(["a", "b"], ["c"]), "one entry for each"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_spelling_equals_allennlp(allennlp):
    draw = random.Random(0)
    words = ["".join(draw.choices("aZ9é银🙂 \0\ud800", k=draw.randrange(60))) for _ in range(300)]
    words += ["<S>", "</S>", "<UNK>"]
    mapper = allennlp.load().ELMoCharacterMapper()
    ours = ElmoTokenizer()(words, is_split_into_words=True, add_special_tokens=False)["char_ids"]
    assert ours == [mapper.convert_word_to_char_ids(word) for word in words]


def test_lower_case_reaches_ids_and_spellings_and_is_saved(tmp_path):
    ElmoTokenizer(["the", "été"], do_lower_case=True).save_pretrained(tmp_path)
    lowering, plain = ElmoTokenizer.from_pretrained(tmp_path), ElmoTokenizer(["the", "été"])
    assert lowering("The ÉTÉ Bank").data == plain("the été bank").data
    assert lowering(["<S>", ""], is_split_into_words=True).data == (
        plain(["<S>", ""], is_split_into_words=True).data
    )
