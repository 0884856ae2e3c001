"""AllenNLP's `_ElmoCharacterEncoder`, which maps character ids to vectors without context."""

import torch
from torch import Tensor, nn

from ...loading import Location
from ...model.base_model import ElmoModel
from ...model.words import BOS, EOS
from .character_ids import batch_to_ids, with_markers
from .weights import bind_weights, is_trained, load_character_model, take_weights

_PREFIX = "_token_embedder."


class ElmoCharacterEncoder(nn.Module):
    """The character CNN, highways and projection, with their parameters under AllenNLP's names.

    Args:
        options_file: The path or URL of a bilm-tf options.json.
        weight_file: The path or URL of its HDF5 weights.
        requires_grad: Whether to train the weights.
        model: A model that is already loaded, to take the weights from in place of the files.

    Examples:
        >>> from modeling_elmo.compat.allennlp import _ElmoCharacterEncoder, batch_to_ids
        >>> encoder = _ElmoCharacterEncoder("published/options.json", "published/weights.hdf5")
        >>> encoder(batch_to_ids([["Hello"]]))["mask"].tolist()  # between <S> and </S>
        [[True, True, True]]
    """

    def __init__(
        self,
        options_file: Location,
        weight_file: Location,
        requires_grad: bool = False,
        *,
        model: ElmoModel | None = None,
    ) -> None:
        super().__init__()
        frame = model or load_character_model(options_file, weight_file)[0]
        take_weights(frame, self, _PREFIX, requires_grad)
        # The tuple keeps this weightless model from becoming a submodule.
        self._frame = (model or frame.to("meta"),)  # type: ignore[arg-type]
        self.output_dim, self.requires_grad = frame.config.projection_size, requires_grad
        self.register_buffer("_markers", batch_to_ids([[BOS, EOS]])[0], persistent=False)

    def get_output_dim(self) -> int:
        """Return the width of a word's vector, which is the LSTMs' projection size."""
        return self.output_dim

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        """Encode character ids [batch, words, 50].

        Returns:
            A dict of `token_embedding` [batch, words + 2, width] and its `mask`, with the markers.
        """
        char_ids, mask = with_markers(inputs, self.get_buffer("_markers"))
        with torch.set_grad_enabled(is_trained(self)):
            encoder = bind_weights(self._frame[0], self, _PREFIX).token_encoder
            return {"mask": mask, "token_embedding": encoder(None, char_ids)}
