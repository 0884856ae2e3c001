"""Every public class and function is documented, with an example that runs."""

import doctest
import inspect

import pytest

import modeling_elmo
from modeling_elmo.compat import allennlp, sklearn

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (modeling_elmo, allennlp, sklearn)
    for name in module.__all__
    if callable(getattr(module, name))
}


def own_members(thing):
    """The public methods and properties that this package defines for a class."""
    owners = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("modeling_elmo")]
    for owner in owners:
        for name, member in vars(owner).items():
            if not name.startswith("_") and isinstance(member, property):
                yield name, member
            elif not name.startswith("_") and inspect.isroutine(getattr(owner, name)):
                yield name, getattr(owner, name)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, published, tmp_path, monkeypatch):
    """They may use the bilm-tf checkpoint "published"."""
    monkeypatch.chdir(tmp_path)
    assert ">>> " in PUBLIC[name].__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for key, documented in [(name, PUBLIC[name]), *own_members(PUBLIC[name])]:
        runner.run(doctest.DocTestParser().get_doctest(documented.__doc__, {}, key, None, 0))
    assert (runner.failures, runner.tries > 0) == (0, True)


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_method_has_a_docstring(name):
    assert [key for key, member in own_members(PUBLIC[name]) if not member.__doc__] == []
