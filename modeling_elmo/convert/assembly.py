"""Building a model from converted tensors."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..model.base_model import ElmoModel
from ..model.configuration import ElmoConfig
from ..model.language_model import ElmoForLanguageModeling
from ..model.tokenization import ElmoTokenizer

NamedTensors = Iterator[tuple[str, Tensor]]
ModelAndTokenizer = tuple[ElmoModel | ElmoForLanguageModeling, ElmoTokenizer]

NO_RECORD = (
    "Those files do not record the training text, the licence or any figures: see their publisher "
    "for these. The layer mix is untrained, so it is the mean of the layers."
)


def assemble(
    config: ElmoConfig, tensors: dict[str, Tensor], softmax: dict[str, Tensor] | None = None
) -> ElmoModel | ElmoForLanguageModeling:
    """Build a model from `tensors`, named as in `ElmoModel`, whose mix is by default untrained.

    With `softmax`, which holds a "weight" and a "bias", the result is a language model.
    """
    tensors = {
        "scalar_mix.weights": torch.zeros(config.num_hidden_layers + 1),
        "scalar_mix.gamma": torch.ones(1),
        **tensors,
    }
    if softmax is not None:
        tensors = {f"elmo.{name}": tensor for name, tensor in tensors.items()}
        tensors.update({f"softmaxes.0.output.{name}": part for name, part in softmax.items()})
    with torch.device("meta"):
        model = ElmoModel(config) if softmax is None else ElmoForLanguageModeling(config)
    # Views of a larger tensor are copied, because safetensors refuses weights that share memory.
    unshared = {
        name: t.contiguous() if t.nbytes == t.untyped_storage().nbytes() else t.clone().contiguous()
        for name, t in tensors.items()
    }
    model.load_state_dict(unshared, assign=True)
    return model.eval()
