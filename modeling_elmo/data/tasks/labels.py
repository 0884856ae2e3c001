"""What a file's labels mean: which rows have none, and which are numbers with a decimal comma."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..formats.records import Record
from .examples import normal_label

logger = logging.getLogger(__name__)

MISSING_LABELS = ("-", "NA", "N/A", "#N/A")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class LabelRules(NamedTuple):
    problem_type: str | None = None
    missing: Sequence[str] | None = None  # --missing_labels, or None for the usual ones
    known: Collection[str] = ()  # These are a model's or a training file's, and are never missing.


def without_unlabelled(records: list[Record], name: object, rules: LabelRules) -> list[Record]:
    """Leave out the texts whose label says that they have none, and tell the user."""
    labels = [None if isinstance(r.label, list) else normal_label(r.label) for r in records]
    found = set(labels)
    missing = found & set(MISSING_LABELS if rules.missing is None else rules.missing)
    if rules.missing is None:
        missing -= {*rules.known, *"-" * ("+" in found)}
        if not rules.known and len(found - missing) < 2:
            missing = set()
        if "-1" in found and "1" in found and len(found) > 2 and all(map(_is_class, found)):
            logger.warning(
                f"{name}: the label -1 ({labels.count('-1'):,} of {len(labels):,}) is kept as a "
                "class. If it means no label, pass --missing_labels -1."
            )
    if missing:
        count, shown = (
            sum(label in missing for label in labels),
            " or ".join(map(repr, sorted(map(str, missing)))),
        )
        logger.warning(
            f"{name}: {count:,} rows labelled {shown} are left out, as having no label. To keep "
            "them, pass --missing_labels with no value."
        )
    return [record for record, label in zip(records, labels, strict=True) if label not in missing]


def _is_class(label: str | None) -> bool:
    return label == "-1" or not re.fullmatch(r"-[0-9.]+|[0-9]*[.,][0-9]+", label or "")


def with_decimal_points(record: Record, separator: str | None, rules: LabelRules) -> Record:
    """Read 4,5 as 4.5 where a spreadsheet would have written it so, or numbers were asked for."""
    column = record.columns[-1].strip().lower() if record.columns else ""
    is_european = separator == ";" and rules.problem_type is None and column != "labels"
    if not (is_european or rules.problem_type == "regression"):
        return record

    def converted(label: Any) -> Any:
        if isinstance(label, list):
            return list(map(converted, label))
        if not (isinstance(label, str) and _DECIMAL_COMMA.fullmatch(label.strip())):
            return label
        is_unclear = separator != ";" and _THOUSANDS.fullmatch(label.strip())
        return label if is_unclear else label.replace(",", ".")

    return record._replace(label=converted(record.label))


def with_class_names(record: Record, names: Sequence[str]) -> Record:
    """Name the numbers of a `ClassLabel` of `datasets`, in which -1 means no label."""

    def named(label: Any) -> Any:
        if isinstance(label, list):
            return list(map(named, label))
        if not isinstance(label, int):
            return label
        return names[label] if 0 <= label < len(names) else None

    return record._replace(label=named(record.label))
