"""Pushing to a hub on 127.0.0.1, and loading in fresh processes with and without the package."""

import json

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.support.hub import local_hub
from tests.support.models import assert_same_vectors
from tests.support.processes import ROOT, run_python

TEXTS = ["the cat wants a mouse.", "Zürich isn't known"]
PUSH = """
import sys, modeling_elmo
from transformers import AutoModelForCausalLM, AutoTokenizer
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
tokenizer.push_to_hub("me/elmo")
model.push_to_hub("me/elmo", tags=["stories"])
model.push_to_hub("me/edited")
for thing in (model, tokenizer):
    thing.save_pretrained("saved", push_to_hub=True, repo_id="me/saved")
"""
EMBED = f"""
import json
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer
def embed(name, **options):
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    model = AutoModel.from_pretrained(name, **options)
    vectors = model(**tokenizer({TEXTS!a}, padding=True, return_tensors="pt")).last_hidden_state
    print(json.dumps([type(model).__module__, type(tokenizer).__module__, vectors.tolist()]))
    return model, tokenizer
"""
WITH_PACKAGE = f"""
import modeling_elmo
{EMBED}
embed("me/elmo")
embed("me/saved")
"""
WITHOUT_PACKAGE = f"""
import sys
sys.modules["modeling_elmo"] = None  # importing it now fails
{EMBED}
for thing in embed("me/elmo", trust_remote_code=True):
    thing.save_pretrained("again")
embed("again", trust_remote_code=True)
model = AutoModelForCausalLM.from_pretrained("me/elmo", trust_remote_code=True)
assert thing.decode(model.generate(max_new_tokens=1)[0]) == "<S> the"
del sys.modules["modeling_elmo"]
import modeling_elmo  # both copies in one process
embed("again")
"""
FAST_PATHS = """
import sys, torch
from transformers import AutoModel, AutoTokenizer
pair = [a.from_pretrained("me/elmo", trust_remote_code=True) for a in (AutoModel, AutoTokenizer)]
assert type(pair[0]).__module__.startswith("transformers_modules")
import modeling_elmo
def embed(**options):
    return modeling_elmo.Embedder(pair, **options).embed(["the cat wants"], "top")[0]
exact = embed()
for options in ({"precision": "int8"}, {"implementation": "triton"}):
    print(abs(embed(**options) - exact).max() / abs(exact).max())
"""


def online(hub, script, folder, *arguments):
    settings = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_XET": 1}
    settings.update(HF_HOME=folder / "home", HF_TOKEN="hf_local", NO_PROXY="127.0.0.1")
    return run_python("-c", script, *arguments, cwd=folder, **settings)


@pytest.fixture(scope="module")
def hub(trained, tmp_path_factory):
    with local_hub() as hub:
        hub.repos["me/edited"] = {"README.md": b"---\nlicense: mit\n---\nMy own words.\n"}
        online(hub, PUSH, tmp_path_factory.mktemp("push"), trained)
        yield hub


@pytest.mark.parametrize(
    ("script", "packages"),
    [
        (WITH_PACKAGE, ["modeling_elmo"] * 2),
        (WITHOUT_PACKAGE, ["transformers_modules"] * 2 + ["modeling_elmo"]),
    ],
    ids=["with the package", "without it"],
)
def test_what_was_pushed_gives_the_same_vectors(hub, trained, tmp_path, script, packages):
    batch = AutoTokenizer.from_pretrained(trained)(TEXTS, padding=True, return_tensors="pt")
    expected = AutoModel.from_pretrained(trained)(**batch).last_hidden_state
    results = map(json.loads, online(hub, script, tmp_path).splitlines())
    for package, (*modules, vectors) in zip(packages, results, strict=True):
        assert [module.split(".")[0] for module in modules] == [package] * 2
        assert_same_vectors(torch.tensor(vectors), expected)


@pytest.mark.usefixtures("compiler", "triton_device")
def test_remote_code_has_fast_paths_too(hub, tmp_path):
    int8, triton = map(float, online(hub, FAST_PATHS, tmp_path).split())
    assert 1e-4 < int8 < 4e-2
    assert 0 < triton < 1e-5


def test_exactly_the_core_files_travel(hub):
    core = {path.name for path in (ROOT / "modeling_elmo/core").glob("*.py")} - {"__init__.py"}
    data = {
        "README.md",
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
        "training_loss.svg",
    }
    assert hub.repos["me/elmo"].keys() == hub.repos["me/saved"].keys() == core | data


def test_the_models_own_card_is_pushed_unless_someone_wrote_one(hub):
    for repo in ("me/elmo", "me/saved"):
        card = hub.repos[repo]["README.md"].decode()
        assert f'name = "{repo}"' in card
        assert "training text: `train.txt`" in card
    assert b"- stories" in hub.repos["me/elmo"]["README.md"]
    assert hub.repos["me/edited"]["README.md"].strip().endswith(b"My own words.")
