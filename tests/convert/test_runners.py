"""The programs that an ONNX export comes with, against `TaskPredictor`."""

import json
import os
import random
import runpy
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import psutil
import pytest

from modeling_elmo import ElmoTokenizer, TaskPredictor
from modeling_elmo.convert.onnx.runner_files import write_runners
from modeling_elmo.data.sentences import SplitText
from modeling_elmo.loading import TASK_HEAD, load
from modeling_elmo.model.conventions import Conventions
from tests.support.models import small, story_lines
from tests.support.processes import ROOT
from tests.support.tasks import assert_same_predictions, with_head

AWKWARD = [
    "Don't pay \u0663,\u0665 or 3,000.50 e\u0301 \N{GRINNING FACE}\x85x\ufeffy\x1cz\u200cz",
    f"constructor __proto__ <S> THE {'é' * 60} 猫 \ud83d",
]
TEXTS = [
    *AWKWARD,
    *story_lines(3, seed=0),
    "",
    " \n",
    "\N{WAVING HAND SIGN}\U0001f3fd Hi\u0308! Dr. Ames left the U.S. on Monday. The cat stayed.",
    "A HEADLINE\r\n\r\n" + "the cow \N{COW FACE} " * 100 + "ate. So it grew. " * 90,
]
MULTI = {"problem_type": "multi_label_classification"}
NUMBER = {"id2label": {0: "score"}, "problem_type": "regression"}
MODELS = {
    "entities": ("token", lambda: with_head("crf")),
    "tags": ("token", lambda: with_head("token", id2label=dict(enumerate("xyz")))),
    "word numbers": ("token", lambda: with_head("token", **NUMBER)),
    "word vectors": ("token", lambda: load(ROOT / "tests/fixtures/format-2", keep=TASK_HEAD)),
    "label": ("text", lambda: with_head("text", word_embedding_size=6)),
    "labels": ("text", lambda: with_head("text", **MULTI)),
    "number": ("pair", lambda: with_head("text", num_labels=1, problem_type="regression")),
    "answer": ("qa", lambda: with_head("qa")),
}


def export(elmo, folder, parts, *flags):
    for part in parts:
        part.save_pretrained(folder / "model")
    status, _, notes = elmo("export", folder / "model", folder / "out", "--format=onnx", *flags)
    assert status == 0, notes
    return folder / "out"


def python_runner(folder, **options):
    return runpy.run_path(str(folder / "elmo_onnx.py"))["Model"](folder, **options)


def node(folder, imports, expression):
    (folder / "test.mjs").write_text(f"{imports}\nconsole.log(JSON.stringify({expression}))")
    return json.loads(subprocess.check_output(["node", "test.mjs"], cwd=folder))


@pytest.mark.parametrize("runner", ["python", "node"])
@pytest.mark.parametrize("name", MODELS)
def test_a_runner_predicts_what_the_package_does(name, runner, elmo, tmp_path, request):
    task, (model, tokenizer) = MODELS[name][0], MODELS[name][1]()
    parts = model, tokenizer.with_word_splitting(Conventions(whole=("Dr.",)))
    out = export(elmo, tmp_path, parts, f"--task={task}")
    is_pair = task in ("pair", "qa")
    examples = list(zip(TEXTS[1:] + TEXTS[:1], TEXTS, strict=True)) if is_pair else TEXTS
    if runner == "python":
        words = ["the", "New York", ""]
        examples = [*examples, (words, words) if is_pair else words]
        options = {"probabilities": name.startswith("label")}
        found = python_runner(out, **options).predict(examples)
    else:
        (out / "node_modules").symlink_to(request.getfixturevalue("node_modules"))
        calls = f"{json.dumps(examples)}.map((x) => predict(...[x].flat()))"
        found = node(out, "import { predict } from './elmo.mjs';", f"await Promise.all({calls})")
        options = {}
    assert_same_predictions(found, TaskPredictor(parts, task=task, **options).predict(examples))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"word_splitting": "whitespace", "do_lower_case": True},
        {"word_splitting": "character"},
        {"word_splitting": Conventions()},
        {"characters": "aeéth猫", "max_word_length": 4, "cut_before_lookup": True},
    ],
)
def test_both_spell_as_the_tokenizer_does(options, tmp_path, program):
    tokenizer = ElmoTokenizer(["the", "pa", "pay", "z"], **options)
    tokenizer.save_pretrained(tmp_path)
    write_runners(small()[0].config, tokenizer, None, tmp_path)
    expected, names = dict(tokenizer(*AWKWARD)), runpy.run_path(str(tmp_path / "elmo_onnx.py"))
    own = names["Tokenizer"](tmp_path, json.loads((tmp_path / "spelling.json").read_text()))
    arrays = own.encode([[names["Text"](text, list(own.offsets(text))) for text in AWKWARD]])
    assert {name: rows[0].tolist() for name, rows in arrays.items()} == expected
    program("node")
    inputs = f"encode(...{json.dumps(AWKWARD)})"
    assert node(tmp_path, "import { encode } from './elmo.mjs';", inputs) == expected


def test_node_finds_the_same_sentences_in_random_documents(tmp_path, program):
    program("node")
    words = 'the The Then Mr A U.S. ÉTÉ ǅ 猫猫 \U0001d400 \N{COW} 12 \u0663 - a) longer " ) ,'
    marks = [".", ".", "!", "?", "\u3002", "\u2026", "\n", "\n", "\r\n", "\n\n", "\t", "\f", "\x1c"]
    draw, texts = random.Random(0), []
    for _ in range(300):
        rate, size = draw.choice([0.001, 0.07, 0.3]), draw.choice([5, 60, 400])
        pieces = (
            draw.choice(marks) if draw.random() < rate else draw.choice(["", *" " * 9]) + word
            for word in draw.choices(words.split(), k=size)
        )
        texts.append(draw.choice([str, str, str.lower, str.upper])("".join(pieces)))
    write_runners(small()[0].config, ElmoTokenizer(), None, tmp_path)
    split = [SplitText(text, "punctuation") for text in texts]
    wide = json.loads((tmp_path / "spelling.json").read_text())["wide_characters"]
    given = json.dumps([[each.text, each.offsets] for each in split])
    calls = f"{given}.map(([text, words]) => sentenceOffsets([...text], words, {wide}))"
    found = node(tmp_path, "import { sentenceOffsets } from './sentences.mjs';", calls)
    for each, sentences in zip(split, found, strict=True):
        assert sentences == [list(map(list, x.offsets)) for x in each.sentences()], each.text


def test_int8_is_smaller_close_and_the_same_in_any_batch(elmo, tmp_path):
    parts = with_head("token", cell_size=128, projection_size=32)
    for weight in parts[0].elmo.bilm.parameters():
        weight.data.mul_(0.3)
    exact, rounded = (
        export(elmo, tmp_path / name, parts, f"--precision={name}") for name in ("fp32", "int8")
    )
    assert (rounded / "model.onnx").stat().st_size < 0.5 * (exact / "model.onnx").stat().st_size
    model, texts = python_runner(rounded), story_lines(9, seed=0)
    assert_same_predictions(found := model.predict(texts), [model.predict([x])[0] for x in texts])
    for ours, theirs in zip(found, python_runner(exact).predict(texts), strict=True):
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=0.03)


def test_bad_examples_are_refused(elmo, tmp_path):
    model = python_runner(export(elmo, tmp_path, with_head("qa")))
    bad = {"must be a list": "a", "must be two texts": ["ab"], "not a string": [("a", 1)]}
    for message, examples in (bad | {"over 4,000 words": [("a", "b " * 4000)]}).items():
        with pytest.raises(ValueError, match=message):
            model.predict(examples)


def test_the_service_answers_on_localhost_without_pytorch(elmo, tmp_path):
    out = export(elmo, tmp_path, parts := with_head("crf"))
    for name in ("torch", "transformers", "tokenizers", "modeling_elmo"):
        (out / f"{name}.py").write_text("raise ImportError")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def post(body):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(f"http://127.0.0.1:{port}/predict", body)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response)

    command = [sys.executable, out / "serve.py", f"--port={port}", "--max_bytes=9000"]
    environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
        try:
            assert b"Running on" in server.stdout.readline()
            sockets = psutil.Process(server.pid).net_connections()
            assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", port)]
            for body in (
                b"{",
                b"\xff",
                b"[]",
                b'{"examples": "a"}',
                b'{"examples": [1]}',
                b"[" * 5000,
            ):
                assert post(body)[0] == 400
            for body in (b" " * 9999, iter([b" " * 5000] * 2)):  # The second has no stated length.
                assert post(body)[0] == 413
            status, found = post(json.dumps({"examples": TEXTS}).encode())
        finally:
            server.terminate()
    assert status == 200
    assert_same_predictions(found["predictions"], TaskPredictor(parts).predict(TEXTS))
