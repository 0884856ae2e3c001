"""What `trust_remote_code=True` imports from a model folder.

transformers fetches only the files that the named module reaches. With one module for all classes,
a model loaded this way has every file at hand when it is saved again.
"""

from .base_model import ElmoModel
from .configuration import ElmoConfig
from .language_model import ElmoForLanguageModeling
from .question_answering import ElmoForQuestionAnswering
from .sequence_classification import ElmoForSequenceClassification
from .token_classification import ElmoForTokenClassification
from .tokenization import ElmoTokenizer

__all__ = [
    "ElmoConfig",
    "ElmoForLanguageModeling",
    "ElmoForQuestionAnswering",
    "ElmoForSequenceClassification",
    "ElmoForTokenClassification",
    "ElmoModel",
    "ElmoTokenizer",
]
