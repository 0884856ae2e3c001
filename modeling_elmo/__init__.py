"""ELMo for Hugging Face transformers. Importing this package registers its Auto classes."""

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from .convert.importing import import_checkpoint
from .core.base_model import ElmoModel
from .core.configuration import ElmoConfig
from .core.language_model import ElmoForLanguageModeling
from .core.question_answering import ElmoForQuestionAnswering
from .core.scalar_mix import ScalarMix
from .core.sequence_classification import ElmoForSequenceClassification
from .core.token_classification import ElmoForTokenClassification
from .core.tokenization import ElmoTokenizer
from .embedding.embedder import Embedder
from .prediction.predictor import Predictor

__all__ = [
    "ElmoConfig",
    "ElmoForLanguageModeling",
    "ElmoForQuestionAnswering",
    "ElmoForSequenceClassification",
    "ElmoForTokenClassification",
    "ElmoModel",
    "ElmoTokenizer",
    "Embedder",
    "Predictor",
    "ScalarMix",
    "import_checkpoint",
]

# exist_ok: a model may already have been loaded as remote code in this process.
AutoConfig.register(ElmoConfig.model_type, ElmoConfig, exist_ok=True)
AutoTokenizer.register(ElmoConfig, ElmoTokenizer, exist_ok=True)
AutoModel.register(ElmoConfig, ElmoModel, exist_ok=True)
AutoModelForCausalLM.register(ElmoConfig, ElmoForLanguageModeling, exist_ok=True)
AutoModelForQuestionAnswering.register(ElmoConfig, ElmoForQuestionAnswering, exist_ok=True)
AutoModelForSequenceClassification.register(
    ElmoConfig, ElmoForSequenceClassification, exist_ok=True
)
AutoModelForTokenClassification.register(ElmoConfig, ElmoForTokenClassification, exist_ok=True)
