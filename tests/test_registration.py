"""Importing the package registers its Auto classes, whenever transformers is imported."""

import ast
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path

import pytest

import modeling_elmo
from modeling_elmo.registration import AfterImport
from tests.support.processes import run_python

ORDERS = [
    "import transformers; import modeling_elmo",
    "from transformers import AutoModel; import modeling_elmo",
    "import modeling_elmo; import transformers",
    "import modeling_elmo; from transformers.models.auto.modeling_auto import AutoModel",
    # In these, transformers is first imported by a file that the registration needs.
    "from modeling_elmo import ElmoModel",
    "import modeling_elmo.model.configuration",
    # Here it is first imported by a library that transformers knows of.
    "import modeling_elmo; import peft",
]
LOAD = """
import sys
import transformers

folder, options = sys.argv[1], {"trust_remote_code": False}
config = transformers.AutoConfig.from_pretrained(folder, **options)
loaded = [
    config,
    transformers.AutoTokenizer.from_pretrained(folder, **options),
    transformers.AutoModel.from_pretrained(folder, **options),
]
for task in "CausalLM", "QuestionAnswering", "SequenceClassification", "TokenClassification":
    loaded.append(getattr(transformers, f"AutoModelFor{task}").from_config(config, **options))
for kind in map(type, loaded):
    assert kind is getattr(sys.modules["modeling_elmo"], kind.__name__)
    print(kind.__name__)
assert not any(type(finder).__name__ == "AfterImport" for finder in sys.meta_path)
"""


@pytest.mark.parametrize("order", ORDERS)
def test_the_auto_classes_load_a_folder_without_remote_code(order, untrained):
    names = run_python("-c", order + LOAD, untrained, imported="torch").split()
    assert sorted(names) == [name for name in modeling_elmo.__all__ if name.startswith("Elmo")]


def test_type_checkers_see_the_names_that_are_exported():
    tree = ast.parse(Path(modeling_elmo.__file__).read_text("utf-8"))
    block = next(node for node in tree.body if isinstance(node, ast.If))
    declared = {alias.name: f".{line.module}" for line in block.body for alias in line.names}
    assert declared == modeling_elmo._MODULES
    assert sorted(declared) == sorted(modeling_elmo.__all__)
    for name in declared:
        assert name.isupper() or getattr(modeling_elmo, name).__name__ == name
        assert name in dir(modeling_elmo)
    assert not hasattr(modeling_elmo, "ElmoModle")


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Gains an item when the hook reports that `some_library`, in `tmp_path`, is imported."""
    calls = []
    hook = AfterImport("some_library", lambda: calls.append(sys.modules["some_library"].VALUE))
    monkeypatch.setattr(sys, "meta_path", [hook, *sys.meta_path])
    monkeypatch.syspath_prepend(tmp_path)
    yield calls
    sys.modules.pop("some_library", None)


def test_the_hook_outlasts_a_search_and_leaves_the_usual_loader(calls, tmp_path):
    (tmp_path / "some_library.py").write_text("VALUE = 1")
    assert find_spec("some_library").loader.get_source("some_library") == "VALUE = 1"
    assert calls == []
    library = import_module("some_library")
    assert calls == [1]
    assert type(library.__loader__) is type(library.__spec__.loader) is SourceFileLoader


def test_the_hook_outlasts_a_failed_import(calls, tmp_path):
    (tmp_path / "some_library.py").write_text("raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        import_module("some_library")
    (tmp_path / "some_library.py").write_text("VALUE = 2")
    import_module("some_library")
    assert calls == [2]
