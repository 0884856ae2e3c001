"""ELMo for Hugging Face transformers. Importing this package registers its Auto classes.

The `elmo` command imports this file too, and its help must not wait for torch. So each name is
imported when it is first used, and the classes are registered as soon as transformers is imported.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .registration import register_with_transformers

if TYPE_CHECKING:
    from .convert.catalogue import ENGLISH_NER_PATH, ENGLISH_PATH, STARTER_PATH
    from .inference.embedder import Embedder
    from .inference.evaluation import evaluate
    from .inference.predictor import Predictor
    from .inference.task_predictor import TaskPredictor
    from .loading import import_checkpoint
    from .model.configuration import ElmoConfig
    from .model.elmo import ElmoModel, ScalarMix
    from .model.errors import InputError
    from .model.language_model import ElmoForLanguageModeling
    from .model.question_answering import ElmoForQuestionAnswering
    from .model.sequence_classification import ElmoForSequenceClassification
    from .model.token_classification import ElmoForTokenClassification
    from .model.tokenization import ElmoTokenizer
    from .training.finetune.run import finetune
    from .training.pretrain.run import pretrain
    from .training.run_folder import TrainingResult

__version__ = "0.4.0"
__all__ = [
    "ENGLISH_NER_PATH",
    "ENGLISH_PATH",
    "STARTER_PATH",
    "ElmoConfig",
    "ElmoForLanguageModeling",
    "ElmoForQuestionAnswering",
    "ElmoForSequenceClassification",
    "ElmoForTokenClassification",
    "ElmoModel",
    "ElmoTokenizer",
    "Embedder",
    "InputError",
    "Predictor",
    "ScalarMix",
    "TaskPredictor",
    "TrainingResult",
    "evaluate",
    "finetune",
    "import_checkpoint",
    "pretrain",
]
_MODULES = {
    "ENGLISH_NER_PATH": ".convert.catalogue",
    "ENGLISH_PATH": ".convert.catalogue",
    "ElmoConfig": ".model.configuration",
    "ElmoForLanguageModeling": ".model.language_model",
    "ElmoForQuestionAnswering": ".model.question_answering",
    "ElmoForSequenceClassification": ".model.sequence_classification",
    "ElmoForTokenClassification": ".model.token_classification",
    "ElmoModel": ".model.elmo",
    "ElmoTokenizer": ".model.tokenization",
    "Embedder": ".inference.embedder",
    "InputError": ".model.errors",
    "Predictor": ".inference.predictor",
    "STARTER_PATH": ".convert.catalogue",
    "ScalarMix": ".model.elmo",
    "TaskPredictor": ".inference.task_predictor",
    "TrainingResult": ".training.run_folder",
    "evaluate": ".inference.evaluation",
    "finetune": ".training.finetune.run",
    "import_checkpoint": ".loading",
    "pretrain": ".training.pretrain.run",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return getattr(import_module(_MODULES[name], __name__), name)
        if name.isidentifier() and not name.startswith("_") and find_spec(f".{name}", __name__):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_with_transformers()
