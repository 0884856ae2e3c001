"""AllenNLP's `_ElmoBiLm`, which maps character ids to the activations of every layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...loading import Location, import_encoder
from ...model.base_model import ElmoModel
from ...model.errors import InputError
from ...model.words import BOS, EOS
from .carried_state import CarriedState
from .character_ids import MAX_WORD_LENGTH, add_markers, batch_to_ids
from .weights import bind_weights, move_weights

_ALLENNLP_TABLE, _OFFSETS = "_word_embedding.weight", "_word_offsets"


class ElmoBiLm(nn.Module):
    """The biLM, with its parameters under AllenNLP's names.

    For `vocab_to_cache` it stores character ids, because cached vectors could go stale. Each
    distinct word of a batch is encoded only once in any case.
    """

    _elmo_lstm: CarriedState
    _spellings: Tensor | None  # [cached words, 50]
    _word_offsets: Tensor | None  # [cached words, P]: what training in AllenNLP added to its table

    def __init__(
        self,
        options_file: Location,
        weight_file: Location,
        requires_grad: bool = False,
        vocab_to_cache: Sequence[str] | None = None,
        stateful: bool = True,
    ) -> None:
        super().__init__()
        model, self.tokenizer = import_encoder((options_file, weight_file))
        config = model.config
        if config.word_embedding_size or config.max_word_length != MAX_WORD_LENGTH:
            raise InputError(
                f"{options_file}: AllenNLP's interface needs a model that spells words in "
                f"{MAX_WORD_LENGTH} characters. Use modeling_elmo.Embedder or import_checkpoint."
            )
        self.num_layers = config.num_hidden_layers + 1
        self._token_embedder = nn.Module()
        self._elmo_lstm = CarriedState(stateful)
        move_weights(model, self, requires_grad)
        # The tuple keeps this weightless model from becoming a submodule, so it stays in
        # evaluation mode. AllenNLP has no dropout inside the biLM.
        self._frame = (model,)

        spellings = batch_to_ids([vocab_to_cache])[0].int() if vocab_to_cache else None
        self.register_buffer("_markers", batch_to_ids([[BOS, EOS]])[0], persistent=False)
        self.register_buffer("_spellings", spellings, persistent=False)
        self.register_buffer(_OFFSETS, None)
        self._loaded_table: Tensor | None = None
        self.register_load_state_dict_post_hook(_keep_trained_table)

    def get_output_dim(self) -> int:
        return self._frame[0].config.hidden_size

    def as_model(self) -> ElmoModel:
        return bind_weights(self._frame[0], self)

    def forward(self, inputs: Tensor, word_inputs: Tensor | None = None) -> dict[str, Any]:
        """`activations`, each [batch, words + 2, width], and their `mask`, with the markers."""
        words = self._cached(word_inputs)
        if words is not None and self._spellings is not None:
            inputs = self._spellings[words].long() * (words > 0)[..., None]
        if inputs.dim() != 3 or inputs.shape[2] != MAX_WORD_LENGTH:
            raise InputError(
                f"inputs is {list(inputs.shape)}, but must be [batch, words, {MAX_WORD_LENGTH}], "
                "as from batch_to_ids."
            )
        is_word = (inputs > 0).any(dim=2)
        char_ids, mask = add_markers(inputs.long(), is_word, self.get_buffer("_markers"))

        model = self.as_model()
        is_tuned = any(weight.requires_grad for weight in model.parameters())
        # Frozen weights get the fast path even while the layers above them train.
        with torch.set_grad_enabled(is_tuned and torch.is_grad_enabled()):
            fresh = model.bilm.fresh_state(len(mask), next(model.parameters()))
            state, tokens = self._elmo_lstm.load(fresh), None
            if words is not None and self._word_offsets is not None:
                offsets = nn.functional.pad(
                    self._word_offsets[words] * is_word[..., None], (0, 0, 1, 1)
                )
                tokens = model.token_encoder(None, char_ids) + offsets
            layers, end = model.compute_layers(None, char_ids, mask, None, state, True, tokens)
        assert end is not None
        self._elmo_lstm.store(end)
        return {"activations": list(layers), "mask": mask}

    def _cached(self, word_inputs: Tensor | None) -> Tensor | None:
        """Return `word_inputs` if all are cached, or else None: AllenNLP then reads characters."""
        if word_inputs is None or self._spellings is None:
            return None
        is_known = (word_inputs >= 0) & (word_inputs < len(self._spellings))
        return word_inputs if is_known.all() else None

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if self._spellings is not None and any(name.startswith(prefix) for name in state_dict):
            self._loaded_table = state_dict.pop(prefix + _ALLENNLP_TABLE, None)
            self._word_offsets = None
            if prefix + _OFFSETS in state_dict:
                shape = len(self._spellings), self.get_output_dim() // 2
                self._word_offsets = next(self.parameters()).new_zeros(shape)
        super()._load_from_state_dict(state_dict, prefix, *args)


@torch.no_grad()
def _keep_trained_table(bilm: ElmoBiLm, _: object) -> None:
    """Keep the loaded vectors' offsets from the encoder's, as AllenNLP trains the cached table."""
    table, bilm._loaded_table = bilm._loaded_table, None
    if table is None or bilm._spellings is None:
        return
    if len(table) != len(bilm._spellings):
        raise InputError(
            f"The state dict has {len(table)} cached words, but vocab_to_cache has "
            f"{len(bilm._spellings)}. Pass the list that it was saved with."
        )
    encoder = bilm.as_model().token_encoder
    encoded = torch.cat([encoder(None, ids.long()) for ids in bilm._spellings.split(1024)])
    offsets = table.to(encoded) - encoded
    if (offsets.norm(dim=1) > 1e-5 * encoded.norm(dim=1)).any():
        bilm._word_offsets = offsets
