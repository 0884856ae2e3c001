import re

import modeling_elmo
from modeling_elmo.compat import allennlp
from tests.support.processes import ROOT


def test_it_has_every_public_name():
    names = re.findall(r"(?m)^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"))
    assert {*modeling_elmo.__all__, *allennlp.__all__} <= set(names)
