"""The package as a whole: its wheel and its layers."""

import ast
import json
import re
import runpy
import shutil
from pathlib import Path

import pytest

from modeling_elmo.convert.catalogue import BUILT_IN
from modeling_elmo.tasks import TASKS
from tests.support.models import SMALL_FLAGS
from tests.support.processes import ROOT, run_python

# A part may import only from parts with a lower number.
LEVELS = {
    "model": 0,
    **dict.fromkeys(["ops", "hub", "output_folder", "distributed", "console", "caches"], 1),
    "data": 2,
    "tasks": 3,
    "convert": 4,
    "loading": 5,
    "inference": 6,
    **dict.fromkeys(["analysis", "training", "compat"], 7),
    "diagnostics": 8,
    "cli": 9,
}


def test_the_wheel_trains_and_evaluates_outside_the_checkout(stories, tmp_path):
    build = "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path
    run_python(*build, cwd=ROOT, CXX="no-such-compiler")
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    site = tmp_path / "site"
    run_python(
        "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel, imported=None
    )
    outside = {"cwd": tmp_path, "PYTHONPATH": site}
    where = "import importlib.util as u; print(u.find_spec('modeling_elmo').origin)"
    assert run_python("-c", where, **outside).startswith(str(site))

    text, elmo = tmp_path / "text", site / "bin/elmo"
    text.write_text((stories / "valid.txt").read_text().replace("the", "thé"), "utf-8")
    assert (site / "modeling_elmo/ops/cpu/csrc/library.cpp").is_file()
    assert (site / "modeling_elmo/analysis/senses.html").is_file()
    narrow = {"PYTHONIOENCODING": "ascii", "imported": None}
    flags = [f"--train_file={text}", "--output_dir=m", "--max_steps=4", *SMALL_FLAGS]
    run_python(elmo, "pretrain", "wikitext2-cpu", *flags, **outside, **narrow)
    figures = json.loads(run_python(elmo, "evaluate", text, "--model=m", "--json", **outside))
    assert 1 < figures["forward_perplexity"] < 20

    offline = {**outside, "HF_HUB_OFFLINE": "1"}
    text.write_text("Ada Lovelace wrote.")
    found = run_python(elmo, "predict", text, "-", "--model=english-ner", **offline)
    assert json.loads(found)["tags"] == ["B-PER", "I-PER", "O", "O"]
    for name, folder in BUILT_IN.items():  # Links in the clone are real files in the wheel.
        sizes = (
            {x.name: x.stat().st_size for x in each.iterdir()}
            for each in (Path(folder), site / "modeling_elmo" / name)
        )
        assert next(sizes) == next(sizes)
    (metadata,) = site.glob("*.dist-info/METADATA")
    assert "License-Expression: Apache-2.0 AND CC-BY-SA-4.0" in metadata.read_text("utf-8")


def test_a_clone_without_links_gets_the_files_that_models_share(tmp_path):
    for name, content in (("english", "the table"), ("english-ner", "../english/table")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "table").write_text(content)
    runpy.run_path(str(ROOT / "hatch_build.py"))["_copy_linked_files"](tmp_path / "english-ner")
    assert (tmp_path / "english-ner/table").read_text() == "the table"


def test_imports_point_one_way():
    package = ROOT / "modeling_elmo"
    for path in package.glob("*/**/*.py"):
        folders = path.relative_to(package).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(folders) + 1:
                part = (node.module or node.names[0].name).split(".")[0]
                assert LEVELS.get(part, 0) < LEVELS[folders[0]], f"{path} imports {part}"


def test_the_model_uses_only_public_names_and_has_one_door():
    for path in (ROOT / "modeling_elmo/model").glob("*.py"):
        source = path.read_text("utf-8")
        assert not re.search(r"\btorch(\.\w+)*\._|ctypes|subprocess|from \.\.", source), path
        has_door = bool(re.search(r"(?m)^ *(from|import) modeling_elmo", source))
        assert has_door == (path.name == "extensions.py"), path


def test_deleting_ops_changes_only_the_speed(trained, tmp_path):
    script = (
        "import sys, modeling_elmo as m\n"
        "model, tokenizer = m.import_checkpoint(sys.argv[1])\n"
        "model.save_pretrained('saved')\n"
        "batch = tokenizer(['the cat wants', 'a'], padding=True, return_tensors='pt')\n"
        "loss = model(**batch, labels=batch['input_ids']).loss.item()\n"
        "print(loss, 'modeling_elmo.ops' in sys.modules)"
    )
    without_ops = shutil.ignore_patterns("ops", *BUILT_IN)
    shutil.copytree(ROOT / "modeling_elmo", tmp_path / "plain/modeling_elmo", ignore=without_ops)
    fast, plain = (
        run_python("-c", script, trained, cwd=cwd).split() for cwd in (tmp_path, tmp_path / "plain")
    )
    assert (fast[1], plain[1]) == ("True", "False")
    assert float(plain[0]) == pytest.approx(float(fast[0]), rel=1e-5)
    assert (tmp_path / "plain/saved/README.md").is_file()


def test_only_the_command_line_and_the_console_print():
    package = ROOT / "modeling_elmo"
    for path in set(package.rglob("*.py")) - {*package.glob("cli/*.py"), package / "console.py"}:
        calls = (n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.Call))
        assert not {ast.unparse(call.func) for call in calls} & {"print", "tqdm.write"}, path


def test_only_the_tasks_name_a_task():
    """Code elsewhere asks the task. "text" is left out, as it also names a format and a column."""
    names, package = set(TASKS) - {"text"}, ROOT / "modeling_elmo"
    for path in set(package.rglob("*.py")) - {*package.glob("tasks/*.py")}:
        nodes = ast.walk(ast.parse(path.read_bytes()))
        found = {node.value for node in nodes if isinstance(node, ast.Constant)} & names
        is_about_something_else = path.parent.name == "model" or path.name in (
            "columns.py",
            "saving.py",
        )
        assert found <= ({"token"} if is_about_something_else else set()), path
