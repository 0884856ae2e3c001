"""Uploading a run's model."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import HfApi

from ..hub.cards import has_owners_card, rename_in_card
from ..hub.saving import CHECKSUMS, repository_copy
from ..model.errors import InputError
from ..model.remote_code import check_code, read_code
from .arguments import PretrainingArguments
from .checkpoint import RECORD, RESULTS, TENSORS, RunFolder


def create_repository(arguments: PretrainingArguments) -> str:
    """Return the repository's full name. Call it before training, to find a missing login."""
    name = arguments.hub_model_id or arguments.output_dir.resolve().name
    with _reporting(f"The repository {name} cannot be made", "Check its name and `hf auth login`."):
        private = arguments.hub_private_repo or None
        return HfApi().create_repo(name, private=private, exist_ok=True).repo_id


def upload(folder: RunFolder, repository: str) -> None:
    """Upload the model's own files, and no checkpoint or file that a user put beside them."""
    checkpoint = folder.checkpoint(folder.steps()[-1])
    names = {RESULTS, *(path.name for path in checkpoint.iterdir())} - {RECORD, TENSORS}
    names |= {CHECKSUMS, *read_code()}  # An earlier version may have saved that checkpoint.
    cure = f"The model is safe in {folder.path}. Run the same command to try again."
    with _reporting(f"Uploading to {repository} failed", cure):
        with repository_copy(repository) as copy:
            check_code(copy, repository)
            if has_owners_card(copy) and not has_owners_card(folder.path):
                names.discard("README.md")
        rename_in_card(folder.path, repository)
        HfApi().upload_folder(
            repo_id=repository,
            folder_path=folder.path,
            allow_patterns=sorted(names),
            commit_message="Upload the model from elmo pretrain",
        )


@contextmanager
def _reporting(problem: str, cure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub's client and its HTTP library each have their own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{problem} ({cause}). {cure}") from error
