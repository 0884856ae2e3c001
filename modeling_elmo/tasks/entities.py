"""Finds the entities in a sentence's tags, and gives tags their usual spelling, such as B-PER."""

import re
from collections.abc import Collection, Container, Sequence
from itertools import chain, pairwise
from typing import Any

ENTITY_TAG = re.compile(r"([BIMESLU])-(.+)")
_UNTYPED = "ENTITY"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<part>[BIMESLUW])[-_](?P<kind>.+)",
        r"(?P<kind>.+)[-_](?P<part>[BIMESLUW])",
        r"(?P<part>[BIMESLU])(?P<kind>)",
    )
]
_SYNONYMS = {"M": "I", "W": "S"}


def are_entity_tags(names: Sequence[str]) -> bool:
    return any(name.startswith(("B-", "I-")) for name in names)


def are_bio(names: Sequence[str]) -> bool:
    return all(name == "O" or name.startswith(("B-", "I-")) for name in names)


def entities(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """Return each entity's start, end and type. As in conlleval, a stray I tag starts an entity."""
    found: list[tuple[int, int, str]] = []
    open_kind, stop = None, 0
    for place, tag in enumerate(tags):
        if tag != "O" and (match := ENTITY_TAG.fullmatch(tag)):
            part, kind = match.groups()
            goes_on = part in "IMEL" and kind == open_kind and place == stop
            found.append((found.pop()[0] if goes_on else place, stop := place + 1, kind))
            open_kind = kind if part in "BIM" else None
    return found


def as_bio(tags: Sequence[str]) -> list[str]:
    """Return IOB1's tags, which start most entities with I-, in BIO. Others are left alone."""
    result = list(tags)
    for start, _, kind in entities(tags):
        if tags[start].startswith("I-"):
            result[start] = f"B-{kind}"
    return result


def all_entities(sentences: Sequence[Sequence[str]]) -> list[tuple[Any, str]]:
    """Return ((sentence, start, end), type) for each entity."""
    return [
        ((row, start, end), kind)
        for row, tags in enumerate(sentences)
        for start, end, kind in entities(tags)
    ]


def are_entities_respelled(sentences: Sequence[Sequence[str]]) -> bool:
    """Whether the tags mark entities as B_PER, b-per, PER-B or a bare B does, or have M for I."""
    sentences = [[tag or "O" for tag in tags] for tags in sentences]  # A masked word has no tag.
    names = set(chain(*sentences)) - {"O", "o"}
    if any(name.startswith(("B-", "I-")) for name in names) and not _all_match(names, 1):
        return any(name.startswith(("M-", "W-")) for name in names)
    parts = {_usual(name)[0] for name in names}
    if _all_match(names, 0) or _all_match(names, 1):
        return not parts.isdisjoint("BI")
    if not (_all_match(names, 2) and "B" in parts):
        return False
    if parts <= {"B", "I"} and not {"O", "o"}.isdisjoint(chain(*sentences)):
        return True
    # A residue may be B, I or E for buried, intermediate or exposed, but those come in any order.
    steps = [pair for tags in sentences for pair in pairwise(["O", *(_usual(x)[0] for x in tags)])]
    inside = [before in "BI" for before, part in steps if part in "IEL"]
    return "I" in parts and sum(inside) >= 0.99 * len(inside)


def respelled(tags: Sequence[str], known: Container[str] = ()) -> list[str]:
    """Return the tags in the usual spelling, but for those that a model already has."""
    return [tag if tag in known else _usual(tag) for tag in tags]


def _all_match(names: Collection[str], spelling: int) -> bool:
    return bool(names) and all(map(_SPELLINGS[spelling].fullmatch, names))


def _usual(tag: str) -> str:
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(tag):
            part = match["part"].upper()
            return f"{_SYNONYMS.get(part, part)}-{match['kind'] or _UNTYPED}"
    return "O" if tag == "o" else tag
