"""AllenNLP's `ElmoTokenEmbedder`."""

from collections.abc import Sequence

from torch import Tensor, nn

from ...convert.catalogue import DEFAULT_OPTIONS_FILE, DEFAULT_WEIGHT_FILE
from ...loading import Location
from .elmo import Elmo


class ElmoTokenEmbedder(nn.Module):
    """An `Elmo` with one mix, which returns a tensor and may project it.

    `projection_dim` is the width of a trained linear layer after the mix, or None for no layer.
    The other arguments are those of `Elmo`, and the files are by default the original ELMo's.

    Examples:
        >>> from modeling_elmo.compat.allennlp import ElmoTokenEmbedder, batch_to_ids
        >>> files = "published/options.json", "published/weights.hdf5"
        >>> ElmoTokenEmbedder(*files, projection_dim=5)(batch_to_ids([["Hello", "."]])).shape
        torch.Size([1, 2, 5])
    """

    def __init__(
        self,
        options_file: Location = DEFAULT_OPTIONS_FILE,
        weight_file: Location = DEFAULT_WEIGHT_FILE,
        do_layer_norm: bool = False,
        dropout: float = 0.5,
        requires_grad: bool = False,
        projection_dim: int | None = None,
        vocab_to_cache: Sequence[str] | None = None,
        scalar_mix_parameters: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self._elmo = Elmo(
            options_file,
            weight_file,
            1,
            requires_grad,
            do_layer_norm,
            dropout,
            vocab_to_cache,
            scalar_mix_parameters=scalar_mix_parameters,
        )
        width = self._elmo.get_output_dim()
        self._projection = nn.Linear(width, projection_dim) if projection_dim else None
        self.output_dim = projection_dim or width

    def get_output_dim(self) -> int:
        """Return the width of the output vectors."""
        return self.output_dim

    def forward(self, elmo_tokens: Tensor, word_inputs: Tensor | None = None) -> Tensor:
        """Turn character ids [..., words, 50] into vectors [..., words, width]."""
        (vectors,) = self._elmo(elmo_tokens, word_inputs)["elmo_representations"]
        return vectors if self._projection is None else self._projection(vectors)
