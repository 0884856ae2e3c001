"""AllenNLP's `Elmo` module."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ...loading import Location
from ...model.errors import InputError
from .bilm import ElmoBiLm
from .character_ids import remove_markers
from .scalar_mix import ScalarMix


class Elmo(nn.Module):
    """Character ids from `batch_to_ids` to one or more learned mixes of the biLM's layers.

    Args:
        options_file: A path or URL.
        weight_file: A path or URL.
        num_output_representations: How many mixes, each with its own weights.
        requires_grad: Train the biLM too.
        do_layer_norm: Normalise each layer before mixing.
        dropout: Applied to each mix.
        vocab_to_cache: The words that the ids in `word_inputs` stand for. Id 0 is padding.
        keep_sentence_boundaries: Keep the positions of <S> and </S>.
        scalar_mix_parameters: Frozen logits for the mixes.
        module: Your own biLM in place of the two files, with `num_layers`, that returns
            `activations` and `mask`.
        stateful: Start each row from the state in which that row of the last batch ended, as
            AllenNLP does. False gives the same vectors on every call.
        batch_layer_norm: Take `do_layer_norm`'s mean and variance over the whole batch, as
            AllenNLP does. False takes them over each vector, so the batch does not matter.
    """

    def __init__(
        self,
        options_file: Location | None,
        weight_file: Location | None,
        num_output_representations: int,
        requires_grad: bool = False,
        do_layer_norm: bool = False,
        dropout: float = 0.5,
        vocab_to_cache: Sequence[str] | None = None,
        keep_sentence_boundaries: bool = False,
        scalar_mix_parameters: Sequence[float] | None = None,
        module: nn.Module | None = None,
        *,
        stateful: bool = True,
        batch_layer_norm: bool = True,
    ) -> None:
        super().__init__()
        self._elmo_lstm: Any
        if module is None and options_file is not None and weight_file is not None:
            self._elmo_lstm = ElmoBiLm(
                options_file, weight_file, requires_grad, vocab_to_cache, stateful
            )
        elif module is not None and options_file is None and weight_file is None:
            self._elmo_lstm = module
        else:
            raise InputError("Give options_file and weight_file, or else None for both and module.")
        self._has_cached_vocab = vocab_to_cache is not None
        self._keep_sentence_boundaries = keep_sentence_boundaries
        self._dropout = nn.Dropout(dropout)
        self._num_mixes = num_output_representations
        for k in range(num_output_representations):
            mix = ScalarMix(
                self._elmo_lstm.num_layers, scalar_mix_parameters, do_layer_norm, batch_layer_norm
            )
            self.add_module(f"scalar_mix_{k}", mix)

    @property
    def _scalar_mixes(self) -> list[nn.Module]:
        return [self.get_submodule(f"scalar_mix_{k}") for k in range(self._num_mixes)]

    def get_output_dim(self) -> int:
        return self._elmo_lstm.get_output_dim()

    def reset_states(self) -> None:
        """Start the next batch from zero."""
        self._elmo_lstm._elmo_lstm.reset_states()

    def forward(self, inputs: Tensor, word_inputs: Tensor | None = None) -> dict[str, Any]:
        """Take [..., words, 50], and with `vocab_to_cache` perhaps word ids [..., words].

        Returns `elmo_representations`, a list of [..., words, width], and `mask` [..., words].
        """
        if not self._has_cached_vocab:
            word_inputs = None
        leading = inputs.shape[:-2] if word_inputs is None else word_inputs.shape[:-1]
        if len(leading) > 1:
            inputs = inputs.flatten(0, -3)
            word_inputs = None if word_inputs is None else word_inputs.flatten(0, -2)
        output = self._elmo_lstm(inputs, word_inputs)

        representations, mask = [], output["mask"]
        for mix in self._scalar_mixes:
            mixed = mix(output["activations"], output["mask"])
            if not self._keep_sentence_boundaries:
                mixed, mask = remove_markers(mixed, output["mask"])
            representations.append(self._dropout(mixed).unflatten(0, leading))
        return {"elmo_representations": representations, "mask": mask.unflatten(0, leading)}
