"""Building the kernels, and doing without them."""

import pytest
import torch

from modeling_elmo.ops.cpu import build as cpu_build
from modeling_elmo.ops.cpu import library as cpu_library
from tests.support.models import SENTENCES, assert_same_vectors, encode, layers_of, small


@pytest.fixture
def warnings(compiler, monkeypatch):
    found = []
    monkeypatch.setattr(
        cpu_library.logging.getLogger(cpu_library.__name__), "warning", found.append
    )
    yield found
    cpu_library._load.cache_clear()


@pytest.mark.parametrize(("command", "is_told"), [("no-such-compiler", 0), ("g++ --no-such", 1)])
@torch.no_grad()
def test_the_model_runs_without_a_working_compiler(warnings, monkeypatch, command, is_told):
    model, tokenizer = small()
    batch = encode(tokenizer, SENTENCES)
    expected = layers_of(model, batch)
    monkeypatch.setenv("CXX", command)
    cpu_library._load.cache_clear()
    assert_same_vectors(layers_of(model, batch), expected)
    assert cpu_library.library() is None
    assert cpu_library.kernel_status().origin == "absent"
    assert command.split()[-1] in str(cpu_library.kernel_status())
    assert [("--no-such" in warning) for warning in warnings] == [True] * is_told


def test_a_cache_that_cannot_be_written_is_no_error(warnings, monkeypatch, tmp_path):
    monkeypatch.setattr(cpu_library, "cached_assets_path", lambda *_: tmp_path / "missing")
    cpu_library._load.cache_clear()
    assert cpu_library.library() is None
    assert len(warnings) == 1


def test_it_is_built_once(warnings, monkeypatch):
    cpu_library.library()
    cpu_library._load.cache_clear()
    monkeypatch.delattr(cpu_build.subprocess, "run")
    assert cpu_library.library() is not None
    status = cpu_library.kernel_status()
    assert str(status).startswith(f"{status.instruction_set}, compiled here (")
    assert status.instruction_set.startswith("AVX")


def test_a_prebuilt_library_that_does_not_load_is_passed_over(warnings, monkeypatch, tmp_path):
    (tmp_path / cpu_build.library_name(cpu_library.x86_features())).write_text("damaged")
    monkeypatch.setattr(cpu_library, "PREBUILT", tmp_path)
    cpu_library._load.cache_clear()
    assert cpu_library.kernel_status().origin == "compiled here"
    monkeypatch.setenv("CXX", "no-such-compiler")
    cpu_library._load.cache_clear()
    assert "the wheel's do not load" in cpu_library.kernel_status().detail
