"""Loading a language model that a user names, with a short error if it is anything else."""

from pathlib import Path

from safetensors import SafetensorError

from ..core.configuration import ElmoConfig
from ..core.errors import InputError
from ..core.language_model import ElmoForLanguageModeling
from ..core.tokenization import ElmoTokenizer


def load_language_model(name: str) -> tuple[ElmoForLanguageModeling, ElmoTokenizer]:
    """`name` is a folder or a Hub id. The code saved with the model is not run."""
    cure = "Give a folder or Hub id that holds the output of `elmo pretrain`."
    path = Path(name)
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise InputError(f"{name} is not a folder. {cure}")
    try:
        if ElmoConfig.get_config_dict(name)[0].get("model_type") != ElmoConfig.model_type:
            raise InputError(f"{name} has no config.json of an ELMo model. {cure}")
        model = ElmoForLanguageModeling.from_pretrained(name)
        tokenizer = ElmoTokenizer.from_pretrained(name)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} cannot be loaded ({cause}). {cure}") from error

    config = model.config
    ours = len(tokenizer), tokenizer.char_vocab_size, tokenizer.max_word_length
    if ours != (
        config.vocab_size,
        config.char_vocab_size,
        config.max_word_length,
    ):
        raise InputError(
            f"{name}: the tokenizer is another model's. Save this model's tokenizer "
            "in the same place."
        )
    return model, tokenizer
