"""The package as a whole: its wheel, its layers and its documented examples."""

import ast
import json
import re
import shutil

import pytest
from random_checkpoint import write_random_checkpoint

from tests.support.models import SMALL_BILM_TF, SMALL_FLAGS
from tests.support.processes import ROOT, run_python

# A part may import only from parts with a lower number.
LEVELS = {
    "core": 0,
    "data": 1,
    "output_folder": 1,
    "saved_models": 1,
    "convert": 2,
    "evaluation": 2,
    "embedding": 3,
    "training": 4,
    "compat": 4,
    "cli": 5,
}


def test_the_wheel_trains_and_evaluates_outside_the_checkout(stories, tmp_path):
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    outside = {"cwd": tmp_path, "PYTHONPATH": site}
    where = "import importlib.util as u; print(u.find_spec('modeling_elmo').origin)"
    assert run_python("-c", where, **outside).startswith(str(site))

    text, elmo = stories / "valid.txt", site / "bin/elmo"
    run_python(elmo, "pretrain", f"--train_file={text}", "--output_dir=m", *SMALL_FLAGS, **outside)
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


@pytest.mark.parametrize(
    "page", ["README.md", "model_card.md", "docs/usage.md", "docs/checkpoints.md"]
)
def test_the_python_examples_run(page, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "elmo-tiny")
    write_random_checkpoint(tmp_path / "published", SMALL_BILM_TF)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    namespace = {}
    for example in examples:
        exec(example, namespace)
