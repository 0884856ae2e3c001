"""ASCII text is split by Python's `re`, and all other text by the tokenizers library."""

import random
import string

import pytest
from select_text import ENGLISH

from modeling_elmo.model.conventions import Conventions
from modeling_elmo.model.words import SPLITTING_RULES, word_offsets, word_splitter

ODD = Conventions(
    whole=("[x]", "a\\b", "é."),
    inner=("a]a", "0^0"),
    leading=("@a", "anti-a"),
    trailing=("0%",),
    repeats=("[", "-"),
    prefixes=("l'",),
    contractions=("can not", "0 pm"),
)
PIECES = "Mr. n't 's l' cannot 5pm [x] a\\b http:// www. .com a@b.org anti- U.S. 3,000 word".split()


@pytest.mark.parametrize("rule", [*SPLITTING_RULES, Conventions(), ENGLISH, ODD], ids=str)
def test_both_find_the_same_words(rule):
    draw, splitter = random.Random(0), word_splitter(rule)
    choices = [*map(chr, range(128)), *string.punctuation, *PIECES * 6, *" " * 40]
    for _ in range(500):
        text = "".join(draw.choices(choices, k=draw.randrange(30)))
        assert word_offsets(text, rule) == [span for _, span in splitter.pre_tokenize_str(text)]
