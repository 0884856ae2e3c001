"""Writes a model card from `config.provenance`, which records how the weights were made."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData
from transformers import PreTrainedModel

from .credits import describe_credits, required_license
from .markdown import as_code, as_text
from .provenance import NO_RECORD, History, checksums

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

_FEATURE_EXAMPLE = """\
tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=True)
model = AutoModel.from_pretrained(name, trust_remote_code=True)
batch = tokenizer(["The bank raised rates."], padding=True, return_tensors="pt")
vectors = model(**batch).last_hidden_state  # [batch, positions, {width}]"""
_TEXT_EXAMPLE = """\
classify = pipeline("text-classification", name, trust_remote_code=True)
classify("The bank raised rates.")  # a pair is {{"text": ..., "text_pair": ...}}"""
_TOKEN_EXAMPLE = """\
tag = pipeline("token-classification", name, trust_remote_code=True)
tag("The bank raised rates.")"""
_QA_EXAMPLE = """\
model = AutoModelForQuestionAnswering.from_pretrained(name, trust_remote_code=True)
model.answer("Who raised rates?", "The bank raised rates.")"""
_EXAMPLES = {
    "feature-extraction": ("AutoModel, AutoTokenizer", _FEATURE_EXAMPLE),
    "text-classification": ("pipeline", _TEXT_EXAMPLE),
    "token-classification": ("pipeline", _TOKEN_EXAMPLE),
    "question-answering": ("AutoModelForQuestionAnswering", _QA_EXAMPLE),
}
_SUMMARIES = {
    "feature-extraction": "Contextual word vectors from",
    "text-classification": "A model that labels or scores texts, built on",
    "token-classification": "A model that labels or scores each word, built on",
    "question-answering": "A model that finds a question's answer in a passage, built on",
}
_TEMPLATE = Path(__file__).with_name("card_template.md")

Curves = Mapping[str, Sequence[Sequence[float]]]  # (step, loss) pairs for each key of `_COLOURS`

_COLOURS = {"training": "#0072b2", "validation": "#d55e00"}
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 610, 40, 270
_TICKS = 4


def write_card(model: PreTrainedModel, folder: Path, repo_id: str | None = None) -> None:
    """Write README.md, unless the user has written or edited it. Existing metadata is kept."""
    existing = _read_card(folder)
    if has_owners_card(folder):
        return
    metadata: Any = ModelCard(existing).data if _METADATA.match(existing) else ModelCardData()
    task: Any = model.pipeline_tag
    imports, example = _EXAMPLES[task]
    metadata.library_name = "transformers"
    metadata.pipeline_tag = metadata.pipeline_tag or task
    metadata.license = metadata.license or required_license(model.config)
    metadata.tags = list(dict.fromkeys([*(metadata.tags or []), *_TAGS]))
    fields = {
        "summary": _SUMMARIES[task],
        "name": json.dumps(repo_id or _NO_NAME),
        "imports": imports,
        "example": example.format(width=model.config.hidden_size),
        "predictor": _predictor_example(model),
        "architecture": _describe_architecture(model),
        "credits": describe_credits(model.config),
        "provenance": _describe_provenance(model),
    }
    text = _TEMPLATE.read_text("utf-8").format(**fields).strip()
    if curves := (model.config.provenance or {}).get("losses"):
        (folder / _PLOT).write_text(draw_losses(curves), "utf-8")
    _write_stamped(folder, f"---\n{metadata.to_yaml()}\n---\n", text)


def rename_in_card(folder: Path, repo_id: str) -> None:
    """Make the example in a saved card load the model from the Hub."""
    existing = _read_card(folder)
    if (metadata := _METADATA.match(existing)) and _is_stamped(existing[metadata.end() :]):
        text = existing[metadata.end() :].strip().rpartition("\n")[0].strip()
        text = re.sub('(?m)^name = ".*"$', lambda _: f"name = {json.dumps(repo_id)}", text)
        _write_stamped(folder, metadata[0], text)


def has_owners_card(folder: Path) -> bool:
    """Return whether the card has text that neither this package nor transformers generated."""
    text = _METADATA.sub("", _read_card(folder)).strip()
    if not text or _is_stamped(text):
        return False
    data = ModelCardData(library_name="transformers")
    return text != ModelCard.from_template(data, model_description=_BLANK_DESCRIPTION).text.strip()


def _read_card(folder: Path) -> str:
    path = folder / "README.md"
    return path.read_text("utf-8-sig", "replace") if path.exists() else ""


def _write_stamped(folder: Path, metadata: str, text: str) -> None:
    """End the card with a checksum of its text, so that a later edit can be detected."""
    (folder / "README.md").write_text(f"{metadata}\n{text}\n\n{_stamp(text)}\n", "utf-8")


def _stamp(text: str) -> str:
    return _STAMP.format(f"{zlib.crc32(text.strip().encode()):08x}")


def _is_stamped(text: str) -> bool:
    body, _, last_line = text.strip().rpartition("\n")
    return last_line == _stamp(body)


def _predictor_example(model: PreTrainedModel) -> str:
    """Show the package's own way to use a model that `finetune` trained."""
    if not (hasattr(model, "head_name") and (example := History.of(model.config).example)):
        return ""
    return (
        "With the `modeling_elmo` package:\n\n```python\n"
        "from modeling_elmo import TaskPredictor\n\n"
        f"TaskPredictor(name).predict([{json.dumps(example)}])\n```\n\n"
    )


def _describe_architecture(model: PreTrainedModel) -> str:
    config = model.config
    parameters = sum(weight.numel() for weight in model.base_model.parameters())
    inputs = []
    if config.char_embedding_size:
        filters = sum(count for _, count in config.char_filters)
        inputs.append(f"character CNN (filters: {filters}, highways: {config.num_highways})")
    if config.word_embedding_size:
        inputs.append(f"word embedding ({config.vocab_size:,} x {config.word_embedding_size})")
    if table := config.word_vectors:
        inputs.append(f"frozen word vectors ({table['rows']:,} x {table['size']})")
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
    provenance = model.config.provenance or {}
    if "sections" not in provenance:
        return NO_RECORD
    parts = [provenance["summary"]]
    if any(provenance.get(name) != checksum for name, checksum in checksums(model).items()):
        parts.insert(
            0,
            "**The weights have changed since the record below was made,** by further training or "
            "a change of precision. It describes the model that they started from.",
        )
    if provenance.get("losses"):
        parts.append(f"![The loss at each step of training]({_PLOT})")
    for title, facts in provenance["sections"]:
        parts.append(f"### {as_text(title[:1].upper() + title[1:])}")
        parts.append("\n".join(f"- {as_text(name)}: {as_code(value)}" for name, value in facts))
    return "\n\n".join(parts)


def draw_losses(curves: Curves) -> str:
    points = [point for name in _COLOURS for point in curves.get(name, ())]
    last_step = max(step for step, _ in points) or 1
    low = min(loss for _, loss in points)
    span = max(loss for _, loss in points) - low or 1

    def to_pixels(step: float, loss: float) -> tuple[float, float]:
        x = _LEFT + (_RIGHT - _LEFT) * step / last_step
        return round(x, 1), round(_BOTTOM - (_BOTTOM - _TOP) * (loss - low) / span, 1)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="320" font-family="sans-serif" '
        'font-size="13"><rect width="640" height="320" fill="white"/>',
        f'<text x="{_LEFT}" y="22">Loss in nats a word, the mean of both directions</text>',
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="310" text-anchor="middle">step</text>',
    ]
    for tick in range(_TICKS + 1):
        step, loss = round(last_step * tick / _TICKS), low + span * tick / _TICKS
        x, y = to_pixels(step, loss)
        parts += [
            f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>',
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{loss:.2f}</text>',
            f'<text x="{x}" y="{_BOTTOM + 20}" text-anchor="middle">{step:,}</text>',
        ]
    for number, (name, colour) in enumerate(_COLOURS.items()):
        if pixels := [to_pixels(step, loss) for step, loss in curves.get(name, ())]:
            line = " ".join(f"{x},{y}" for x, y in pixels)
            parts += [
                f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>',
                *(f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}"/>' for x, y in pixels),
                f'<text x="{480 + 70 * number}" y="22" fill="{colour}">{name}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
