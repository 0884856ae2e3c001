"""The real AllenNLP's ELMo, imported beside a current PyTorch.

AllenNLP as a whole no longer installs or imports, but the files that compute ELMo still run:

    pip install --no-deps allennlp==2.10.1

Those files are run as published. Every other module of AllenNLP is replaced by an empty one.
"""

import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

INSTALL = "pip install --no-deps allennlp==2.10.1"

# In the order in which they need each other.
_REAL = [
    "common.checks",
    "nn.util",
    "nn.initializers",
    "data.token_indexers.elmo_indexer",
    "modules.encoder_base",
    "modules.highway",
    "modules.lstm_cell_with_projection",
    "modules.elmo_lstm",
    "modules.scalar_mix",
    "modules.elmo",
]
_EMPTY = [
    "common",
    "common.file_utils",
    "common.util",
    "data.batch",
    "data.fields",
    "data.instance",
    "data.token_indexers.token_indexer",
    "data.tokenizers",
    "data.tokenizers.token_class",
    "data.vocabulary",
    "nn",
]


class _Unused:
    """Serves as a base class, in a type annotation, and as AllenNLP's registry."""

    @staticmethod
    def register(*_: object, **__: object) -> Callable[[type], type]:
        return lambda registered: registered


def _stand_in(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return os.fspath if name == "cached_path" else type(name, (_Unused,), {"_registry": {}})


def is_installed() -> bool:
    return importlib.util.find_spec("allennlp") is not None


@cache
def load() -> ModuleType:
    """Return `allennlp.modules.elmo`. Nothing stays behind in `sys.modules`."""
    package = importlib.util.find_spec("allennlp")
    if package is None or package.origin is None:
        raise SystemExit(f"This needs AllenNLP: {INSTALL}")
    root = Path(package.origin).parent
    modules = {"allennlp": ModuleType("allennlp")}
    for name in _EMPTY:
        modules[f"allennlp.{name}"] = empty = ModuleType(f"allennlp.{name}")
        vars(empty)["__getattr__"] = _stand_in
    try:
        sys.modules.update(modules)
        for name in _REAL:
            path = root.joinpath(*name.split(".")).with_suffix(".py")
            spec = importlib.util.spec_from_file_location(f"allennlp.{name}", path)
            assert spec is not None
            assert spec.loader is not None
            modules[spec.name] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(modules[spec.name])
            if name == "nn.util":  # also imported as `from allennlp.nn import util`
                vars(modules["allennlp.nn"])["util"] = modules[spec.name]
    finally:
        for name in modules:
            del sys.modules[name]
    return modules["allennlp.modules.elmo"]


class AllenNlpElmo:
    """AllenNLP's biLM on a bilm-tf checkpoint, always from a zero state."""

    def __init__(self, options: Path, weights: Path) -> None:
        self.bilm = load()._ElmoBiLm(str(options), str(weights)).eval()
        self.mapper = load().ELMoCharacterMapper()

    def spell(self, sentences: Sequence[Sequence[str]]) -> torch.Tensor:
        """What `batch_to_ids` returns, from the same mapper: [batch, words, 50]."""
        rows = [
            torch.tensor([self.mapper.convert_word_to_char_ids(word) for word in sentence])
            for sentence in sentences
        ]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    def __call__(self, sentences: Sequence[Sequence[str]]) -> list[torch.Tensor]:
        """Every layer, [batch, words and both markers, width]."""
        self.bilm._elmo_lstm.reset_states()
        return self.bilm(self.spell(sentences))["activations"]
