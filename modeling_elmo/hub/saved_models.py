"""Loading a saved model that a user names, with a short error if it is anything else."""

from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from safetensors import SafetensorError

from ..model.configuration import ElmoConfig
from ..model.errors import InputError
from ..model.pretrained import ElmoPreTrainedModel
from ..model.tokenization import ElmoTokenizer

Model = TypeVar("Model", bound=ElmoPreTrainedModel)

_CURE = "Give a folder or Hub id that holds the output of `elmo pretrain` or `elmo convert`."


def saved_classes(name: str) -> list[str]:
    """The names of the classes that the model in this folder or Hub repository was saved from."""
    path = Path(name)
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise InputError(f"{name} is not a folder. {_CURE}")
    try:
        config, _ = ElmoConfig.get_config_dict(name)
    except (OSError, TypeError, ValueError) as error:
        raise _unloadable(name, error) from error
    if config.get("model_type") != ElmoConfig.model_type:
        raise InputError(f"{name} has no config.json of an ELMo model. {_CURE}")
    return config.get("architectures") or []


def load_saved(name: str, model_class: type[Model]) -> tuple[Model, ElmoTokenizer]:
    """`name` is a folder or a Hub id. The code saved with the model is not run."""
    saved_classes(name)
    try:
        model = model_class.from_pretrained(name)
        tokenizer = ElmoTokenizer.from_pretrained(name)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise _unloadable(name, error) from error

    config = model.config
    ours = len(tokenizer), tokenizer.char_vocab_size, tokenizer.max_word_length
    if ours != (config.vocab_size, config.char_vocab_size, config.max_word_length):
        raise InputError(
            f"{name}: the tokenizer is another model's. Save this model's tokenizer "
            "in the same place."
        )
    return model, tokenizer


def describe_start(name: str | None, config: ElmoConfig) -> dict[str, Any]:
    """For the card of a model that is trained further: this one's name and its own record."""
    if name is None:
        return {}
    is_private = Path(name).exists() or "://" in name  # a local path, or a URL with a password
    facts = {"name": Path(urlsplit(name).path).resolve().name if is_private else name}
    for title, pairs in (config.provenance or {}).get("sections", []):
        facts.update({f"{title}, {key}": value for key, value in pairs})
    return facts


def _unloadable(name: str, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0]
    where = "cannot be loaded" if Path(name).is_dir() else "is neither a folder nor on the Hub"
    return InputError(f"{name} {where} ({cause}). {_CURE}")
