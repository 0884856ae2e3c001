"""Writes what runs an exported graph: `spelling.json`, and the programs that read it."""

import json
import re
import shutil
import unicodedata
from itertools import groupby
from pathlib import Path
from typing import Any

from ...model.question_answering import MAX_ANSWER_WORDS
from ...model.spelling import special_char_ids
from ...model.tokenization import ElmoTokenizer
from ...model.words import pattern_of
from ...tasks.base import Task

_RUNNERS = Path(__file__).with_name("runners")
_OWN_IMPORT = re.compile(r"(?m)^from \.{4}([\w.]+) import .*\n")
_EXAMPLE = "Zürich's bank lent $3,000.50."
# These spell the same expression for JavaScript, whose \s and \d are not Unicode's.
_PORTABLE = {r"\x{": r"\u{", r"\s": r"\p{White_Space}", r"\d": r"\p{Nd}"}


def write_runners(config: Any, tokenizer: ElmoTokenizer, task: Task | None, folder: Path) -> None:
    (folder / "spelling.json").write_text(json.dumps(_spelling(config, tokenizer, task)) + "\n")
    source = (_RUNNERS / "elmo_onnx.py").read_text("utf-8")
    (folder / "elmo_onnx.py").write_text(_OWN_IMPORT.sub(_module_source, source), "utf-8")
    for name in ("serve.py", "elmo.mjs", "sentences.mjs"):
        shutil.copyfile(_RUNNERS / name, folder / name)


def _module_source(statement: re.Match[str]) -> str:
    """These modules import only the standard library, so their text can replace the import."""
    path = _RUNNERS.parents[2] / f"{statement[1].replace('.', '/')}.py"
    return f"\n# ---- modeling_elmo.{statement[1]}\n{path.read_text('utf-8')}\n# ----\n"


def _spelling(config: Any, tokenizer: ElmoTokenizer, task: Task | None) -> dict[str, Any]:
    pattern = pattern_of(tokenizer.splitting_rule)
    for ours, theirs in _PORTABLE.items():
        pattern = pattern.replace(ours, theirs)
    example = tokenizer(_EXAMPLE)
    return {
        "word_splitting": tokenizer.word_splitting,
        "word_pattern": pattern,
        "lower_case": tokenizer.do_lower_case,
        "markers": dict(
            zip(("padding", "begin", "end", "unknown"), tokenizer.markers, strict=True)
        ),
        "max_word_length": tokenizer.max_word_length,
        "characters": tokenizer.init_kwargs["characters"],
        "special_ids": special_char_ids(tokenizer.char_vocab_size)._asdict(),
        "cut_before_lookup": tokenizer.init_kwargs["cut_before_lookup"],
        "word_tables": [
            {"file": f"{name}.json", "max_pieces": pieces.max_pieces}
            for name, pieces in tokenizer._pieces.items()
        ],
        "task": task and task.name,
        "texts": task.layout.num_texts if task else 1,
        "head": task and task.model_class.pipeline_tag,
        "problem_type": task and task.problem_type,
        "labels": [config.id2label[n] for n in range(config.num_labels)] if task else [],
        "max_answer_words": MAX_ANSWER_WORDS,
        "wide_characters": _wide_ranges(),
        "example": {"text": _EXAMPLE, **example},
    }


def _wide_ranges() -> list[tuple[int, int]]:
    """Sentence splitting measures lines, and JavaScript cannot tell a character's width."""
    wide = (n for n in range(0x40000) if unicodedata.east_asian_width(chr(n)) in "WF")
    runs = ([n for _, n in run] for _, run in groupby(enumerate(wide), lambda x: x[1] - x[0]))
    return [(run[0], run[-1]) for run in runs]
