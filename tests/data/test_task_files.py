import json

import pytest

from modeling_elmo.data.tasks.task_files import read_examples
from modeling_elmo.model.errors import InputError

CONLLU = "# text = Don't\n" + "".join(
    f"{number}\t{form}\t_\t{tag}\t{fine}\t_\t_\t_\t_\t_\n"
    for number, form, tag, fine in [("1-2", "Don't", *"__"), (1, "Do", *"AX"), (2, "n't", *"BY")]
)


def squad(*answers):
    questions = [{"question": f"Q{n}?", "answers": answer} for n, answer in enumerate(answers)]
    paragraph = {"context": 'A "question": a cat saw a cat.', "qas": questions}
    return json.dumps({"version": "2", "data": [{"paragraphs": [paragraph]}]}, indent=1)


@pytest.fixture
def read(tmp_path):
    def read(text, task, **options):
        (tmp_path / "file").write_bytes(text.encode())
        return [example[1:3] for example in read_examples(tmp_path / "file", task, **options)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CONLLU,
        "Do\tA\nn't\tB\n\t\n",
        "\ufeff-DOCSTART- -X- O\r\n\r\nDo x A\r\nn't y B\r\n",
        "Word\tTag\nDo\tA\nn't\tB\n",
        '{"id": 1, "tokens": ["Do", "n\'t"], "ner_tags": ["A", "B"]}',
        "tokens,tags\nDo n't,A B\n",
        "word tag\nDo A\nn't B\n",
        """,tokens,tags\n0,"['Do', ""n't""]","['A', 'B']"\n""",
        "Words\tLabels\nDo n't\tA B\n",
    ],
)
def test_every_form_of_tagged_words(read, text):
    assert read(text, "token") == [([["Do", "n't"]], ["A", "B"])]


@pytest.mark.parametrize(
    "text",
    [
        'text,label\n"Hi, you",1\n',
        "\ufeffMy reviews\r\n\r\nLabel;Sentence;Score\r\n1;Hi, you;0.5\r\n;;\r\n",
        "sentence\tlabel\nHi, you\t1.0 \n",
        '{"review": "Hi, you", "sentiment": 1}\n\n',
    ],
)
def test_every_form_of_labelled_text(read, text):
    assert read(text, "text") == [(["Hi, you"], "1")]


@pytest.mark.parametrize(
    "text",
    [
        "sentence_id\twords\tlabels\n7\ta\tX\n7\t[1]\tY\n8\tc\tX\n",
        "Sentence #,Word,Tag\nSentence: 1,a,X\n,[1],Y\nSentence: 2,c,X\n",
        "word;tag\na;X\n[1];Y\n;\nc;X\n",
    ],
)
def test_a_table_with_a_word_in_each_row(read, text):
    assert read(text, "token") == [([["a", "[1]"]], ["X", "Y"]), ([["c"]], ["X"])]


def test_a_list_in_a_cell(read):
    rows = read('text,labels\n[1],"[""a"", ""b""]"\nx,[]\ny,"[0, 1]"\n', "text")
    assert rows == [(["[1]"], ["a", "b"]), (["x"], []), (["y"], ["0", "1"])]


def test_flags_choose_the_columns(read):
    assert read(CONLLU, "token", label_column="XPOS")[0][1] == ["X", "Y"]
    assert read("1 Do A x\n", "token", columns=["2"], label_column="3") == [([["Do"]], ["A"])]
    assert read("a,b,c\nx,y,z\n", "pair", columns=["C", "a"], label_column="b") == [
        (["z", "x"], "y")
    ]


def test_an_answer_is_the_nearest_one_with_its_text(read):
    found = read(squad([{"text": "cat", "answer_start": 24}], []), "qa")
    assert [label for _, label in found] == [[("cat", 26)], []]
    row = {"question": "Q", "context": "a a", "answers": {"text": ["a"], "answer_start": [2]}}
    assert read(json.dumps(row), "qa") == [(["Q", "a a"], [("a", 2)])]
    table = "Question,Context,Answer,answer_start\nQ,12 2 2,2,\nQ,12 2 2,2,5\nQ,x,[],\n"
    assert [label for _, label in read(table, "qa")] == [[("2", 3)], [("2", 5)], []]
    assert read('{"question": "Q", "context": "12", "answer": 12, "data": 1}', "qa")[0][1] == [
        ("12", 0)
    ]


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        ("a\tO\nb\n", "token", "line 2: this row has 1 columns"),
        ("a\nb\n", "token", "line 1: there is a word, but no tag"),
        ('\n{"tokens": ["a", "b"], "tags": ["O"]}', "token", "line 2: there are 2 words, but"),
        (CONLLU.replace("B", "_"), "token", "line 4: the UPOS tag is missing"),
        (CONLLU, "text", "line 1: this is read as conllu, which is for --task token"),
        ("text,label\na,1\nb,c,1\n", "text", "line 3: this row has 3 columns"),
        ("text,label\na,1\n ,1\n", "text", "line 3: the text is empty"),
        ('{"premise": "a", "hypothesis": null, "label": 1}', "pair", "line 1: the second text is"),
        ("text,stars\na,1\n", "text", "line 1: .*'stars'. Name it with --label_column"),
        ("body,label\na,1\n", "text", "line 1: .* Name it with --column"),
        ("text,class,score\na,1,2\n", "text", "line 1: it has both class and score"),
        (squad([], [{"text": "dog"}]), "qa", "line 14: the answer 'dog' to 'Q1.' is not in its"),
        ("// notes\n" + squad([]), "qa", "line 1: this is not JSON"),
        ("text,labels\nx,['a' 'b']\n", "text", "line 2: .* is not a list with commas"),
        ('[\n{"text": "a", "label": 1}]', "text", "line 1: this is one JSON array"),
        ("Word,POS,Tag\na,N,O\n", "token", "line 1: it has both tag and pos"),
        (squad([])[:-5], "qa", r"line \d+: this is not JSON"),
        ('{"data": [{}]}', "qa", "line 1: from here on this is not SQuAD's layout"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, task, message):
    with pytest.raises(InputError, match=f"file, {message}"):
        read(text, task)


@pytest.mark.parametrize("task", ["token", "text", "qa"])
def test_an_empty_file(read, task):
    with pytest.raises(InputError, match="holds no examples"):
        read("\n", task)


@pytest.mark.parametrize(
    ("name", "task", "count"),
    [
        ("ud/en_ewt-ud-test.conllu.gz", "token", 2077),
        ("wnut17/wnut17train.conll", "token", 3394),
        ("wnut17/emerging.test.annotated", "token", 1287),
        ("sst5/dev.tsv", "text", 1101),
        ("mrpc/msr_paraphrase_train.txt", "pair", 4076),
        ("xquad/xquad.en.json", "qa", 1190),
    ],
)
def test_public_files_as_they_come(references, name, task, count):
    assert len(read_examples(references / "data" / name, task)) == count
