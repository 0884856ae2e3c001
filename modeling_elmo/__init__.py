"""ELMo for Hugging Face transformers. Importing this package registers its Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from .convert.importing import import_checkpoint
from .core.base_model import ElmoModel
from .core.configuration import ElmoConfig
from .core.language_model import ElmoForLanguageModeling
from .core.scalar_mix import ScalarMix
from .core.tokenization import ElmoTokenizer
from .embedding.embedder import Embedder
from .prediction.predictor import Predictor

__all__ = [
    "ElmoConfig",
    "ElmoForLanguageModeling",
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
