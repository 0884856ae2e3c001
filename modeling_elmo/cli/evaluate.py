"""`elmo evaluate` prints what the function `evaluate` returns."""

from dataclasses import dataclass
from typing import Any

from ..console import format_scores, markdown_table, printable, to_json
from ..inference.options import EvaluationSettings
from ..settings import setting


@dataclass(kw_only=True)
class EvaluateSettings(EvaluationSettings):
    __doc__ = EvaluationSettings.__doc__

    json: bool = setting("Print the scores as one JSON object.", False)


def evaluate(settings: EvaluateSettings) -> None:
    from ..inference.evaluation import run_evaluation

    scores = run_evaluation(settings)
    describe = _describe_task if "examples" in scores else _describe_perplexity
    print(to_json(scores) if settings.json else describe(scores))


def _describe_task(scores: dict[str, Any]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, list):
            value = ", ".join(map(str, value))
        return f"{value:.4f}" if isinstance(value, float) else printable(str(value))[:80]

    splits = (
        f"  {name}: {format_scores(found)}" for name, found in scores.get("per_split", {}).items()
    )
    parts = ["\n".join([format_scores(scores), *splits])]
    if by_class := scores.get("per_class"):
        rows = ([cell(name), *map(cell, found.values())] for name, found in by_class.items())
        parts.append(markdown_table(["class", "precision", "recall", "f1", "support"], rows))
    if mistakes := scores.get("mistakes"):
        rows = (list(map(cell, mistake.values())) for mistake in mistakes)
        parts.append(markdown_table(list(mistakes[0]), rows))
    return "\n\n".join(parts)


def _describe_perplexity(scores: dict[str, Any]) -> str:
    from ..inference.perplexity import DIRECTIONS, describe_direction

    counts = (
        f"{scores['targets']} targets in {scores['lines']} lines, {scores['unknown_words']} of "
        f"them outside the vocabulary; state {scores['state']} between lines"
    )
    return "\n".join([*(describe_direction(scores, direction) for direction in DIRECTIONS), counts])
