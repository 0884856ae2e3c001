"""Reading fastText's lines, in which each word that starts with `__label__` is a label."""

import re
from collections.abc import Iterator

from .records import Record
from .text import NumberedLines

LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def read_fasttext(lines: NumberedLines) -> Iterator[Record]:
    for number, line in lines:
        labels, text = LABEL.findall(line), LABEL.sub("", line).strip()
        fields = {"text": text, "label": labels if labels[1:] else "".join(labels)}
        yield Record(number, [text], fields, label=fields["label"], is_filler=not line.strip())
