"""Building the kernels, and doing without them."""

from contextlib import suppress

import psutil
import pytest
import torch

from modeling_elmo.ops.cpu import build as cpu_build
from modeling_elmo.ops.cpu import library as cpu_cache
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


@pytest.fixture
def cache(warnings, monkeypatch, tmp_path):
    """A kernel cache of this test's own, and a compiler that only copies a good library."""
    good = cpu_library.kernel_status().detail
    script = tmp_path / "compiler"
    script.write_text(f'#!/bin/sh\nfor last; do :; done\ncp {good} "$last"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    monkeypatch.setenv("ELMO_KERNEL_CACHE", str(tmp_path / "cache"))
    cpu_library._load.cache_clear()
    return tmp_path / "cache"


def compiled():
    return cpu_cache.compiled_library(cpu_library.cpu_features())


@pytest.mark.parametrize("command", ["no-such-compiler", "g++ --no-such"])
@torch.no_grad()
def test_the_model_runs_without_a_working_compiler(cache, warnings, monkeypatch, command):
    model, tokenizer = small()
    batch = encode(tokenizer, SENTENCES)
    expected = layers_of(model, batch)
    monkeypatch.setenv("CXX", command)
    monkeypatch.setenv("ELMO_KERNEL_CACHE", str(cache / "empty"))
    cpu_library._load.cache_clear()
    assert_same_vectors(layers_of(model, batch), expected)
    assert cpu_library.library() is None
    assert cpu_library.kernel_status().origin == "absent"
    assert command.split()[-1] in str(cpu_library.kernel_status())
    assert [(command.split()[-1] in warning) for warning in warnings] == [True]


def test_the_command_line_says_that_it_is_slower(compiler, elmo, published, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("ELMO_KERNEL_CACHE", str(tmp_path / "empty"))
    (tmp_path / "in.txt").write_text("a b")
    cpu_library._load.cache_clear()
    status, _, errors = elmo("embed", tmp_path / "in.txt", tmp_path / "out", "--model", published)
    cpu_library._load.cache_clear()
    assert (status, errors.count("runs more slowly")) == (0, 1)


@pytest.mark.parametrize("damage", [lambda x: x[:9000], lambda x: x[:5000] + b"?" + x[5001:]])
def test_a_damaged_library_is_built_again(cache, damage):
    whole = (path := compiled()).read_bytes()
    path.write_bytes(damage(whole))
    assert compiled().read_bytes() == whole


def test_a_good_library_outlives_its_compiler(cache, monkeypatch):
    path = compiled()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert compiled() == path


def test_a_compiler_that_hangs_is_stopped_with_its_children(cache, warnings, monkeypatch):
    (cache.parent / "compiler").write_text(f"#!/bin/sh\nsleep 600 &\necho $! > {cache}/pid\nwait\n")
    monkeypatch.setenv("ELMO_COMPILE_SECONDS", "1")
    assert cpu_library.library() is None
    assert "did not finish in time" in warnings[0]
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        (child := psutil.Process(int((cache / "pid").read_text()))).wait(1)
    assert not psutil.pid_exists(int((cache / "pid").read_text())) or child.status() == "zombie"


def test_without_a_home_it_is_built_in_a_private_folder(cache, monkeypatch, tmp_path):
    monkeypatch.delenv("ELMO_KERNEL_CACHE")
    monkeypatch.setattr(cpu_cache, "cached_assets_path", lambda *_: tmp_path / "missing")
    monkeypatch.setattr(cpu_cache.tempfile, "tempdir", str(tmp_path))
    folder = compiled().parent
    assert folder.parent == tmp_path
    folder.chmod(0o777)
    with pytest.raises(cpu_build.BuildError, match="ELMO_KERNEL_CACHE"):
        compiled()


def test_it_is_built_once(warnings, monkeypatch):
    cpu_library.library()
    cpu_library._load.cache_clear()
    monkeypatch.delattr(cpu_build.subprocess, "Popen")
    assert cpu_library.library() is not None
    status = cpu_library.kernel_status()
    assert str(status).startswith(f"{status.instruction_set}, compiled here (")
    assert status.instruction_set.startswith(("AVX", "NEON"))


def test_a_prebuilt_library_that_does_not_load_is_passed_over(warnings, monkeypatch, tmp_path):
    (tmp_path / cpu_build.library_name(cpu_library.cpu_features())).write_text("damaged")
    monkeypatch.setattr(cpu_library, "PREBUILT", tmp_path)
    cpu_library._load.cache_clear()
    assert cpu_library.kernel_status().origin == "compiled here"
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("ELMO_KERNEL_CACHE", str(tmp_path / "empty"))
    cpu_library._load.cache_clear()
    assert "the wheel's do not load" in cpu_library.kernel_status().detail
