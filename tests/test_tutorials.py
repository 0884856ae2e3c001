"""Each tutorial's commands run in order, as they are written, and give a model that works."""

import csv
import re
import runpy
import shlex
from pathlib import Path

import example_data
import pytest

from tests.support.processes import ROOT


@pytest.fixture
def follow(elmo, tmp_path, monkeypatch):
    """Installing is left out."""
    monkeypatch.chdir(tmp_path)

    def run(page):
        text = (ROOT / "docs" / page).read_text("utf-8").replace("\\\n", "")
        assert "python ../scripts/example_data.py" in text
        example_data.main()
        for line in re.findall(r"(?m)^elmo (.*)", text):
            status, _, error = elmo(*shlex.split(line))
            assert status == 0, error
        with open("found.csv", newline="") as file:
            return list(csv.DictReader(file))

    return run


def test_the_tagger(follow):
    entities, in_lower_case = (row["entities"] for row in follow("tutorial.md"))
    assert in_lower_case == "PLACE: the library; DISH: green curry"
    assert ">Castle Road</mark>" in Path("found.html").read_text("utf-8")
    assert entities == "DISH: falafel; PLACE: Castle Road; TIME: nine; DISH: paella"
    assert entities in (ROOT / "docs/tutorial.md").read_text("utf-8")
    served = runpy.run_path("served/elmo_onnx.py")["Model"]("served")
    assert served.predict(["Send tacos to the office."])[0]["tags"][1] == "B-DISH"


def test_the_protein_classifier(follow):
    rows = follow("proteins.md")
    assert sum(row["header"].endswith(row["prediction"]) for row in rows) > 0.8 * len(rows)
    assert Path("scan/1-one_1.png").is_file()
