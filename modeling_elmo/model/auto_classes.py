"""The entry point of a saved model's code, which `trust_remote_code=True` imports.

To follow a forward pass, read `token_encoder.py`, `lstm.py`, `bilm.py`, `scalar_mix.py`, and then
`ElmoModel.forward` in `base_model.py`. The equations are those of Peters et al. 2018, "Deep
contextualized word representations".

Every file is imported here directly. transformers looks only at the direct imports when it checks
for missing files, so this lets it complete a download that was interrupted.
"""

# ruff: noqa: F401

from .base_model import ElmoModel
from .bilm import BiLM
from .checkpointing import CheckpointedModule
from .configuration import ElmoConfig
from .errors import InputError
from .extensions import accelerated
from .generation import ElmoGenerationMixin
from .language_model import ElmoForLanguageModeling
from .limits import LIMITS
from .lstm import LstmLayer
from .options import PRESETS
from .packing import Packing
from .pretrained import ElmoPreTrainedModel
from .question_answering import ElmoForQuestionAnswering
from .remote_code import SavesOwnCode
from .scalar_mix import ScalarMix
from .sequence_classification import ElmoForSequenceClassification
from .softmax import FullSoftmax
from .spelling import Speller
from .task_model import ElmoTaskModel
from .token_classification import ElmoForTokenClassification
from .token_encoder import TokenEncoder
from .tokenization import ElmoTokenizer
from .word_vectors import WordVectors
from .words import MARKERS
