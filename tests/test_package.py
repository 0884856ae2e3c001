"""The package as a whole: its wheel, its layers and its documented examples."""

import ast
import json
import re
import shutil

import pytest

from tests.support.models import SMALL_FLAGS
from tests.support.processes import ROOT, run_python

# A part may import only from parts with a lower number.
LEVELS = {
    "core": 0,
    "output_folder": 1,
    "saved_models": 1,
    "terminal": 1,
    "flags": 1,
    "data": 2,
    "convert": 3,
    "evaluation": 3,
    "embedding": 4,
    "prediction": 5,
    "analysis": 5,
    "training": 6,
    "finetuning": 6,
    "compat": 6,
    "cli": 7,
}


def test_the_wheel_trains_and_evaluates_outside_the_checkout(stories, tmp_path):
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    outside = {"cwd": tmp_path, "PYTHONPATH": site}
    where = "import importlib.util as u; print(u.find_spec('modeling_elmo').origin)"
    assert run_python("-c", where, **outside).startswith(str(site))

    text, elmo = tmp_path / "text", site / "bin/elmo"
    text.write_text((stories / "valid.txt").read_text().replace("the", "thé"), "utf-8")
    outside["PYTHONIOENCODING"] = "ascii"
    assert (site / "modeling_elmo/kernels/library.cpp").is_file()
    flags = [f"--train_file={text}", "--output_dir=m", "--max_steps=4", *SMALL_FLAGS]
    run_python(elmo, "pretrain", "wikitext2-cpu", *flags, **outside)
    figures = json.loads(run_python(elmo, "evaluate", text, "--model=m", "--json", **outside))
    assert 1 < figures["forward_perplexity"] < 20


def test_imports_point_one_way():
    package = ROOT / "modeling_elmo"
    for path in package.glob("*/**/*.py"):
        folders = path.relative_to(package).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(folders) + 1:
                part = (node.module or node.names[0].name).split(".")[0]
                assert LEVELS[part] < LEVELS[folders[0]], f"{path} imports {part}"


PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}


def run_examples(page):
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL):
        exec(example, namespace)
    return namespace


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_python_examples_run(page, trained, published, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "elmo-tiny")
    assert run_examples(page)


def test_every_new_line_of_the_migration_page_runs(published, elmo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("The bank closed .\n")
    (tmp_path / "in.fasta").write_text(">P1\nMKTAY\n")
    namespace = run_examples("docs/migration.md")
    lines = re.findall(r"\| `([^`|]+)` \|$", PAGES["docs/migration.md"], re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        if line.startswith("elmo "):
            model = [] if "--model" in line else ["--model", published]
            assert elmo(*line.split()[1:], *model, "--overwrite")[0] == 0
        else:
            exec(line, namespace)
