"""A model's card. It is written from a record in the config, which travels with the weights."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import ModelCard, ModelCardData
from transformers import PreTrainedModel

from .loss_plot import draw_losses

_STAMP = "<!-- Written by modeling_elmo ({}). Once you edit this text, saving leaves it alone. -->"
# transformers puts this in the blank card that it makes for a repository without one.
_BLANK_DESCRIPTION = (
    "This is the model card of a \N{HUGGING FACE} transformers model that has been pushed on the "
    "Hub. This model card has been automatically generated."
)
_METADATA = re.compile(r"\A\s*---\n.*?\n---(\n|\Z)", re.DOTALL)
_PLOT = "training_loss.svg"
_NO_NAME = "path/to/this/folder"
_TAGS = ["elmo", "custom_code"]
_NO_RECORD = "Nothing is recorded: they were not made by one of the `elmo` commands."

_VECTORS = """\
tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=True)
model = AutoModel.from_pretrained(name, trust_remote_code=True)
batch = tokenizer(["The bank raised rates."], padding=True, return_tensors="pt")
vectors = model(**batch).last_hidden_state  # [batch, positions, {width}]"""
_TEXT_LABELS = """\
classify = pipeline("text-classification", name, trust_remote_code=True)
classify("The bank raised rates.")  # a pair is {{"text": ..., "text_pair": ...}}"""
_TAGS_OF_WORDS = """\
tag = pipeline("token-classification", name, trust_remote_code=True)
tag("The bank raised rates.")"""
_ANSWERS = """\
model = AutoModelForQuestionAnswering.from_pretrained(name, trust_remote_code=True)
model.answer("Who raised rates?", "The bank raised rates.")"""
_USES = {
    "feature-extraction": ("AutoModel, AutoTokenizer", _VECTORS),
    "text-classification": ("pipeline", _TEXT_LABELS),
    "token-classification": ("pipeline", _TAGS_OF_WORDS),
    "question-answering": ("AutoModelForQuestionAnswering", _ANSWERS),
}
_TEMPLATE = Path(__file__).with_name("card_template.md")


def record_provenance(model: PreTrainedModel, summary: str, **sections: Mapping[str, Any]) -> None:
    """Note in the config how the model's present weights were made.

    `summary` is Markdown. Each section maps names to JSON values, which are shown as plain text.
    """
    model.config.provenance = {
        "summary": summary,
        # These are pairs, because config.json sorts the keys of a mapping.
        "sections": [[title, list(map(list, facts.items()))] for title, facts in sections.items()],
        "weights_checksum": weights_checksum(model),
        **_head_checksum(model),
    }


def add_provenance(model: PreTrainedModel, title: str, facts: Mapping[str, Any]) -> None:
    """Add a section to the record, or replace it, for a step that left the weights as they were."""
    if not model.config.provenance:
        record_provenance(model, _NO_RECORD)
    sections = model.config.provenance["sections"]
    sections[:] = [section for section in sections if section[0] != title]
    sections.append([title, list(map(list, facts.items()))])


def write_card(model: PreTrainedModel, folder: Path, repo_id: str | None = None) -> None:
    """Write README.md, unless it holds someone's own words. Metadata that is there is kept."""
    path = folder / "README.md"
    before = _read_card(folder)
    if has_owners_card(folder):
        return
    metadata: Any = ModelCard(before).data if _METADATA.match(before) else ModelCardData()
    task: Any = model.pipeline_tag
    imports, example = _USES[task]
    metadata.library_name = "transformers"
    metadata.pipeline_tag = metadata.pipeline_tag or task
    metadata.tags = list(dict.fromkeys([*(metadata.tags or []), *_TAGS]))
    text = (
        _TEMPLATE.read_text("utf-8")
        .format(
            name=json.dumps(repo_id or _NO_NAME),
            imports=imports,
            example=example.format(width=model.config.hidden_size),
            architecture=_describe_architecture(model),
            provenance=_describe_provenance(model),
        )
        .strip()
    )
    if curves := (model.config.provenance or {}).get("losses"):
        (folder / _PLOT).write_text(draw_losses(curves), "utf-8")
    path.write_text(f"---\n{metadata.to_yaml()}\n---\n\n{text}\n\n{_stamp(text)}\n", "utf-8")


def rename_in_card(folder: Path, repo_id: str) -> None:
    """Make the example in a saved card load the model from the Hub."""
    path = folder / "README.md"
    before = _read_card(folder)
    if (metadata := _METADATA.match(before)) and _is_stamped(before[metadata.end() :]):
        text = before[metadata.end() :].strip().rpartition("\n")[0].strip()
        text = re.sub('(?m)^name = ".*"$', lambda _: f"name = {json.dumps(repo_id)}", text)
        path.write_text(f"{metadata[0]}\n{text}\n\n{_stamp(text)}\n", "utf-8")


def has_owners_card(folder: Path) -> bool:
    """Whether the card has any text but an untouched one of ours or of transformers."""
    text = _METADATA.sub("", _read_card(folder)).strip()
    if not text or _is_stamped(text):
        return False
    data = ModelCardData(library_name="transformers")
    return text != ModelCard.from_template(data, model_description=_BLANK_DESCRIPTION).text.strip()


def _read_card(folder: Path) -> str:
    path = folder / "README.md"
    return path.read_text("utf-8-sig", "replace") if path.exists() else ""


def _stamp(text: str) -> str:
    return _STAMP.format(f"{zlib.crc32(text.strip().encode()):08x}")


def _is_stamped(text: str) -> bool:
    body, _, last_line = text.strip().rpartition("\n")
    return last_line == _stamp(body)


def weights_checksum(model: PreTrainedModel) -> str:
    """Return a checksum of the token encoder and the biLM, which is the same under any head."""
    return _checksum(model.base_model, ("token_encoder.", "bilm."))


def _head_checksum(model: PreTrainedModel) -> dict[str, str]:
    name = getattr(model, "head_name", None)
    return {} if name is None else {"head_checksum": _checksum(model, (f"{name}.",))}


def _checksum(model: torch.nn.Module, prefixes: tuple[str, ...]) -> str:
    checksum = 0
    for name, weight in sorted(model.named_parameters()):
        if name.startswith(prefixes) and not weight.is_meta:
            raw = weight.detach().cpu().contiguous().view(torch.uint8)
            checksum = zlib.crc32(raw.numpy().data, checksum)
    return f"{checksum:08x}"


def _describe_architecture(model: PreTrainedModel) -> str:
    config = model.config
    parameters = sum(weight.numel() for weight in model.base_model.parameters())
    inputs = []
    if config.char_embedding_size:
        filters = sum(count for _, count in config.char_filters)
        inputs.append(f"character CNN (filters: {filters}, highways: {config.num_highways})")
    if config.word_embedding_size:
        inputs.append(f"word embedding ({config.vocab_size:,} x {config.word_embedding_size})")
    return "\n".join(
        [
            f"- Token encoder: {' and '.join(inputs)}",
            f"- LSTM layers a direction: {config.num_hidden_layers}, with {config.cell_size} cells "
            f"and outputs of {config.projection_size}",
            f"- Each text starts from {'a saved, warm' if config.warm_start else 'a zero'} state",
            f"- Parameters, without a softmax: {parameters:,}",
            "- Every option is in `config.json`.",
        ]
    )


def _describe_provenance(model: PreTrainedModel) -> str:
    provenance = model.config.provenance
    if not provenance:
        return _NO_RECORD
    parts = [provenance["summary"]]
    checksums = {"weights_checksum": weights_checksum(model), **_head_checksum(model)}
    if any(provenance.get(name) != checksum for name, checksum in checksums.items()):
        parts.insert(
            0,
            "**The weights have changed since the record below was made,** by further training or "
            "a change of precision. It describes the model that they started from.",
        )
    if provenance.get("losses"):
        parts.append(f"![The loss at each step of training]({_PLOT})")
    for title, facts in provenance["sections"]:
        parts.append(f"### {title.capitalize()}")
        parts.append("\n".join(f"- {name}: {_as_code(value)}" for name, value in facts))
    return "\n\n".join(parts)


def _as_code(value: object) -> str:
    """Put a value in a code span that nothing in it can close, so a file's name stays text."""
    plain = isinstance(value, str) and value.isprintable()
    text = str(value) if plain else json.dumps(value)
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, gap = "`" * (longest + 1), " " if longest else ""
    return f"{fence}{gap}{text}{gap}{fence}"
