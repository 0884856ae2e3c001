"""AllenNLP's ELMo classes, with the same arguments, shapes, numbers and parameter names."""

from .character_ids import batch_to_ids
from .elmo import Elmo
from .embedder import ElmoEmbedder

__all__ = ["Elmo", "ElmoEmbedder", "batch_to_ids"]
