"""Saving the code beside the weights, for users who do not have the package."""

import os
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from .errors import InputError

ENTRY = "auto_classes"
MODEL_AUTO_MAP = {
    "AutoConfig": f"{ENTRY}.ElmoConfig",
    "AutoModel": f"{ENTRY}.ElmoModel",
    "AutoModelForCausalLM": f"{ENTRY}.ElmoForLanguageModeling",
    "AutoModelForQuestionAnswering": f"{ENTRY}.ElmoForQuestionAnswering",
    "AutoModelForSequenceClassification": f"{ENTRY}.ElmoForSequenceClassification",
    "AutoModelForTokenClassification": f"{ENTRY}.ElmoForTokenClassification",
}
TOKENIZER_AUTO_MAP = {"AutoTokenizer": [None, f"{ENTRY}.ElmoTokenizer"]}


class SavesOwnCode:
    """Keeps stock saving, which writes one class and its imports, away from our `auto_map`."""

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        """Loading as remote code calls this. Only a user's own subclass needs it."""
        if cls.__module__.rpartition(".")[0] != __package__:
            super().register_for_auto_class(*args, **kwargs)  # type: ignore[misc]


def copy_code(folder: str | os.PathLike[str]) -> None:
    """Copy every file that the auto maps need into `folder`."""
    folder = Path(folder)
    sources = _sources()
    if not (folder / sources[-1].name).exists():
        for source in sources:
            if (folder / source.name).exists():
                raise InputError(
                    f"{folder / source.name} would be overwritten by the model's own file of that "
                    "name. Save to an empty folder."
                )
    folder.mkdir(parents=True, exist_ok=True)
    for source in reversed(sources):  # the entry first, as it marks the others as ours
        shutil.copyfile(source, folder / source.name)


@cache
def _sources() -> list[Path]:
    entry = Path(__file__).with_name(f"{ENTRY}.py")
    return [*sorted(set(entry.parent.glob("[a-z]*.py")) - {entry}), entry]
