"""Reads what a model's config records about how it was made."""

from typing import Any


def recorded_facts(config: Any) -> dict[str, Any]:
    """Return each fact under "section, name". A starting model's are under "starting model"."""
    sections = (config.provenance or {}).get("sections", ())
    return {f"{title}, {key}": value for title, pairs in sections for key, value in pairs}
