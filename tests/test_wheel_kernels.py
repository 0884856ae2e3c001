"""The wheel's prebuilt kernels. `test_package.py` has the wheel without them."""

import importlib.util
import json
import os
import re
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from modeling_elmo.ops.cpu.build import X86_SETS
from tests.support.processes import ROOT, run_python


def libraries_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [name for name in archive.namelist() if ".so" in name]


def test_they_run_without_a_compiler(compiler, tmp_path):
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT, ELMO_PREBUILD=1)
    (wheel,) = tmp_path.glob("*.whl")
    tag = re.fullmatch(r".*-py3-none-(manylinux_2_\d+_x86_64)\.whl", wheel.name)[1]
    assert len(libraries_in(wheel)) == len(X86_SETS)
    if importlib.util.find_spec("auditwheel") or os.environ.get("ELMO_REQUIRE_REFERENCES"):
        verdict = " ".join(run_python("-m", "auditwheel", "show", wheel).split())
        assert f'is consistent with the following platform tag: "{tag}"' in verdict

    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    script = ROOT / "tests/support/prebuilt_kernels.py"
    report = json.loads(
        run_python(script, cwd=tmp_path, PYTHONPATH=site, PATH=site, CXX="", imported=None)
    )
    assert report["sets"]
    for origin, vectors, gradient, rounded in report["sets"]:
        assert origin == "wheel"
        assert max(vectors, gradient) < 1e-5 < rounded < 3e-2
    before, after = report["openmp"]
    assert before == after
    assert any(runtime.startswith(report["torch"]) for runtime in after)
    assert report["edited"].startswith("absent: the wheel's are for other sources")


def test_an_editable_install_has_none(tmp_path, monkeypatch):
    monkeypatch.setenv("ELMO_PREBUILD", "1")
    monkeypatch.setenv("CXX", "no-such-compiler")
    (hook,) = WheelBuilder(str(ROOT)).get_build_hooks(str(tmp_path)).values()
    hook.initialize("editable", build_data := {})
    assert build_data == {}


@pytest.mark.parametrize(("setting", "command"), [("0", "g++"), ("", "false")])
def test_a_pure_wheel_on_request_or_with_a_broken_compiler(tmp_path, monkeypatch, setting, command):
    monkeypatch.setenv("ELMO_PREBUILD", setting)
    monkeypatch.setenv("CXX", command)
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert wheel.endswith("-py3-none-any.whl")
    assert not libraries_in(wheel)


@pytest.mark.parametrize(("setting", "message"), [("1", "not found|x86-64"), ("yes", "0 or 1")])
def test_a_build_that_cannot_do_as_asked_fails(tmp_path, monkeypatch, setting, message):
    monkeypatch.setenv("ELMO_PREBUILD", setting)
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(Exception, match=message):
        list(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"]))
