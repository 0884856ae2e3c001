"""Pipelines, sentence-transformers and peft, with the package and as remote code."""

import json

import pytest

from tests.support import ecosystem
from tests.support.processes import run_python
from tests.support.tasks import HEADS, with_head


@pytest.fixture(scope="module")
def folders(trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("heads")
    for kind in HEADS:
        for part in with_head(kind):
            part.save_pretrained(root / kind)
    return {"lm": str(trained), **{kind: str(root / kind) for kind in HEADS}}


@pytest.mark.parametrize("check", ecosystem.CHECKS)
def test_with_the_package(check, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check(folders)


def test_as_remote_code(folders, tmp_path):
    output = run_python(ecosystem.__file__, json.dumps(folders), cwd=tmp_path)
    assert f"{len(ecosystem.CHECKS)} checks passed" in output
