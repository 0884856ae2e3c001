"""The examples in the README and the docs run, on small stand-ins for their files."""

import itertools
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import find_entities
import fsspec
import pytest
from transformers import AutoModelForTokenClassification

from modeling_elmo.cli import main as cli
from modeling_elmo.convert.catalogue import BUILT_IN
from tests.support.models import SMALL_FLAGS, story_lines
from tests.support.processes import ROOT
from tests.support.tasks import TAGS, records
from tests.support.teachers import save, tiny_bert, write_glove

PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in sorted(
        [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("modeling_elmo/*/README.md")]
    )
}
OTHER_PROGRAMS_FLAGS = {"--ignore", "--mixed_precision", "--text_file"}


def run_examples(page):
    namespace = {}
    with pytest.MonkeyPatch.context() as patch:  # Flair's example stands in for these.
        for name in ("allennlp", "allennlp.commands", "allennlp.commands.elmo"):
            patch.setitem(sys.modules, name, None)
        for example in re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL):
            exec(example, namespace)
    return namespace


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_python_examples_run(page, published, task_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(task_models["crf"], "tagger")
    if page == "docs/serving.md":
        monkeypatch.setattr(sys, "path", list(sys.path))
        assert cli.main(["export", "tagger", "served", "--format=onnx"]) == 0
    assert run_examples(page)


def test_every_new_line_of_the_migration_page_runs(published, elmo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("The bank closed .\n")
    (tmp_path / "in.fasta").write_text(">P1\nMKTAY\n")
    namespace = run_examples("docs/migration.md")
    lines = re.findall(r"\| `([^`|]+)` \|$", PAGES["docs/migration.md"], re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        if line.startswith("elmo "):
            model = [] if "--model" in line else ["--model", published]
            assert elmo(*line.split()[1:], *model, "--overwrite")[0] == 0
        else:
            exec(line, namespace)


# Launchers, pipes, pushing, datasets by name and GPUs have tests of their own.
STAND_INS = {
    r"^.*accelerate launch .*scripts/pretrain.py": "elmo pretrain",
    r"^accelerate launch .*-m modeling_elmo": "elmo",
    r"^cat (\S+) \| (.*) - ": r"\2 \1 ",
    r"--push_to_hub": "",
    r"--(dataset_name|dataset_config_name|validation_split) \S+": "",
    r"--device cuda --precision bf16|--implementation triton|--cuda_graphs": "",
}
COMMANDS = []  # The pages that make their own data run in test_tutorials.py.
for page in (text for text in PAGES.values() if "example_data.py" not in text):
    for block in re.findall(r"```bash\n(.*?)```", page, re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            for pattern, replacement in STAND_INS.items():
                line = re.sub(pattern, replacement, line)
            COMMANDS += [shlex.split(line, comments=True)[1:]] * line.startswith("elmo ")


def content_for(name, command):
    if ".conll" in name or name.endswith(".annotated"):
        row = "{0}\t{1}\t_\t{2}" + "\t_" * 6 if ".conllu" in name else "{1}\t{2}"
        tagged = (zip(each["tokens"], each["tags"], strict=True) for each in records("token", 20))
        rows = ([row.format(n, *pair) for n, pair in enumerate(pairs, 1)] for pairs in tagged)
        return "\n\n".join(map("\n".join, rows))
    if name.endswith(".jsonl"):
        return "\n".join(
            json.dumps({"text": f"Ada {n}", "label": [[0, 3, "PER"]]}) for n in range(9)
        )
    if command == "finetune" and name.endswith(".json"):
        paragraphs = [{"context": row["context"], "qas": [row]} for row in records("qa", 20)]
        return json.dumps({"data": [{"paragraphs": paragraphs}]})
    if command == "finetune" and not name.endswith(".txt"):
        rows = list(records("text" if name.endswith(".csv") else "pair", 20))
        return "\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)])
    if name == "dev.data.txt":
        Path("dev.gold.txt").write_text("T\nF\n" * 5)
        return "a\tN\t0-1\tplay on\ta play\n" * 10
    if ".fasta" in name:
        return ">P1\nMKTAY\n"
    return "\n".join(["a play", "we play", *story_lines(60, seed=0)])


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(words)[:50])
def test_the_commands_run(words, elmo, trained, task_models, published, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, words = words[0], list(words)
    if command == "pretrain":
        has_own_size = "--model" in words or words[1] in ("wikitext2-fast", "english")
        words += ["--max_steps=2", *SMALL_FLAGS[has_own_size:]]
        words += [] if "--train_file" in words else ["--train_file", "train.txt"]
    if command == "pretrain" and words[1] in BUILT_IN:
        words.append(f"--teacher={save('bert', *tiny_bert())}")
        words += ["--word_vectors=bert"] * (words[1] == "english")
    words += ["--preset=tiny"] * (command == "env")
    words += ["--num_train_epochs=1"] * (command == "finetune")
    for before, word in itertools.pairwise(words):
        if word in ("original", "seqvec"):  # a folder comes before the catalogue's name
            shutil.copytree(published, word)
        elif before == "--word_vectors" and word.endswith(".txt"):
            write_glove(Path(word), ["the"])
        elif before == "--teacher" and command == "finetune":
            save(word, *tiny_bert(AutoModelForTokenClassification, id2label=dict(enumerate(TAGS))))
        elif before in ("--teacher", "--word_vectors"):
            save(word, *tiny_bert())
        elif before in ("--model", "export") and word not in BUILT_IN:
            shutil.copytree(task_models["crf"] if word == "tagger" else trained, word)
        elif command == "predict" and word == words[2]:
            continue
        elif re.search(r"/$|\.(txt|[ct]sv|jsonl?|conllu?|annotated|gz)$", word):
            name = word + "a.txt" * word.endswith("/")
            with fsspec.open(name, "wt", compression="infer") as file:
                file.write(content_for(name, command))
    status, _, error = elmo(*words)
    assert status == 0, error


@pytest.mark.parametrize("page", [x for x in PAGES if x.startswith("docs/") and x != "docs/api.md"])
def test_each_page_starts_with_an_example(page):
    opening, language = re.match(r"(?s)(.*?)```(\w+)", PAGES[page]).groups()
    assert language in ("bash", "python")
    assert "\n## " not in opening
    assert len(opening.split()) < 60


def test_the_readme_shows_what_the_demo_prints(capsys):
    find_entities.main()
    (shown,) = re.findall(r"```text\n(.*?)```", PAGES["README.md"], re.DOTALL)
    assert set(shown.splitlines()) <= set(capsys.readouterr().out.splitlines())


def test_every_flag_in_the_docs_exists(capsys):
    for command in cli.COMMANDS:
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
    known = set(re.findall(r"--\w+", capsys.readouterr().out))
    for page, text in PAGES.items():
        if page != "CHANGELOG.md":
            assert set(re.findall(r"`(--\w+)", text)) - known <= OTHER_PROGRAMS_FLAGS, page


def test_every_command_has_an_example():
    assert {words[0] for words in COMMANDS} == set(cli.COMMANDS)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
