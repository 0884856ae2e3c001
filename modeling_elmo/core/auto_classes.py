"""What `trust_remote_code=True` imports from a model folder.

transformers fetches only the files that the named module reaches. With one module for all classes,
a model loaded this way has every file at hand when it is saved again.
"""

from .base_model import ElmoModel
from .configuration import ElmoConfig
from .language_model import ElmoForLanguageModeling
from .tokenization import ElmoTokenizer

__all__ = ["ElmoConfig", "ElmoForLanguageModeling", "ElmoModel", "ElmoTokenizer"]
