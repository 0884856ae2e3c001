"""AllenNLP's `_ElmoBiLm`, which maps character ids to the activations of every layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...loading import Location
from ...model.base_model import ElmoModel
from ...model.errors import InputError
from ...model.words import BOS, EOS
from ...ops.guards import are_unmodified
from .carried_state import CarriedState
from .character_encoder import ElmoCharacterEncoder
from .character_ids import batch_to_ids, with_markers
from .lstm import ElmoLstm
from .weights import bind_weights, is_trained, load_character_model

_ALLENNLP_TABLE, _OFFSETS = "_word_embedding.weight", "_word_offsets"


class ElmoBiLm(nn.Module):
    """The biLM, with its parameters under AllenNLP's names.

    For `vocab_to_cache` it stores character ids, because cached vectors could go stale. Each
    distinct word of a batch is encoded only once in any case. `_token_embedder` and `_elmo_lstm`
    can be called, hooked and replaced. The arguments are those of `Elmo`.

    Examples:
        >>> from modeling_elmo.compat.allennlp import _ElmoBiLm, batch_to_ids
        >>> bilm = _ElmoBiLm("published/options.json", "published/weights.hdf5")
        >>> len(bilm(batch_to_ids([["Hello"]]))["activations"])
        3
    """

    _elmo_lstm: ElmoLstm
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
        model, self.tokenizer = load_character_model(options_file, weight_file)
        self.num_layers, self._requires_grad = model.config.num_hidden_layers + 1, requires_grad
        self._token_embedder = ElmoCharacterEncoder(
            options_file, weight_file, requires_grad, model=model
        )
        self._elmo_lstm = ElmoLstm(model, requires_grad, stateful)
        # The tuple keeps this weightless model from becoming a submodule, so it stays in
        # evaluation mode. AllenNLP has no dropout inside the biLM.
        self._frame = (model.to("meta"),)  # type: ignore[arg-type]

        self.register_buffer("_markers", batch_to_ids([[BOS, EOS]])[0], persistent=False)
        self.register_buffer("_spellings", None, persistent=False)
        self.register_buffer(_OFFSETS, None)
        self._loaded_table: Tensor | None = None
        self.register_load_state_dict_post_hook(_keep_trained_table)
        if vocab_to_cache:
            self.create_cached_cnn_embeddings(vocab_to_cache)

    def get_output_dim(self) -> int:
        """Return the width of each layer, which is twice the LSTMs' projection size."""
        return self._frame[0].config.hidden_size

    def create_cached_cnn_embeddings(self, tokens: Sequence[str]) -> None:
        """Set the words that the ids in `word_inputs` stand for."""
        self._spellings = batch_to_ids([tokens])[0].int().to(self.get_buffer("_markers").device)
        self._word_offsets = None

    def as_model(self) -> ElmoModel:
        """Return an `ElmoModel` that shares these weights."""
        return bind_weights(self._frame[0], self)

    def forward(self, inputs: Tensor, word_inputs: Tensor | None = None) -> dict[str, Any]:
        """Run the biLM on character ids [batch, words, 50], or on cached `word_inputs`.

        Returns:
            A dict of `activations`, each [batch, words + 2, width], and their `mask`.
        """
        words, offsets = self._cached(word_inputs), None
        if words is not None and self._spellings is not None:
            inputs = self._spellings[words].long() * (words > 0)[..., None]
        if words is not None and self._word_offsets is not None:
            offsets = self._word_offsets[words] * (words > 0)[..., None]
            offsets = nn.functional.pad(offsets, (0, 0, 1, 1))
        if offsets is None and self._can_join_parts():
            return self._in_one_pass(inputs)
        encoded = self._token_embedder(inputs)
        tokens, mask = encoded["token_embedding"], encoded["mask"]
        tokens = tokens if offsets is None else tokens + offsets
        lowest = tokens.repeat(1, 1, 2) * mask[..., None]
        return {"activations": [lowest, *self._elmo_lstm(tokens, mask)], "mask": mask}

    def _can_join_parts(self) -> bool:
        """Whether nobody could tell that the two parts are not called, as a hook could."""
        parts = (self._token_embedder, ElmoCharacterEncoder), (self._elmo_lstm, ElmoLstm)
        return all(are_unmodified([part], kind) for part, kind in parts)

    def _in_one_pass(self, inputs: Tensor) -> dict[str, Any]:
        """This is faster, as the first LSTM layer does its work once for each distinct word."""
        char_ids, mask = with_markers(inputs, self.get_buffer("_markers"))
        model = self.as_model()
        with torch.set_grad_enabled(is_trained(self)):
            fresh = model.bilm.fresh_state(len(mask), next(model.parameters()))
            state = self._elmo_lstm.load(fresh)
            layers, end = model.compute_layers(None, char_ids, mask, None, state, True)
        assert end is not None
        self._elmo_lstm.store(end)
        return {"activations": list(layers), "mask": mask}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if type(self._elmo_lstm) is CarriedState:  # An earlier release pickled these.
            encoder: Any = self._token_embedder
            encoder.__class__, self._elmo_lstm.__class__ = ElmoCharacterEncoder, ElmoLstm
            encoder._frame = self._elmo_lstm._frame = self._frame
            encoder.output_dim = self.get_output_dim() // 2
            encoder.register_buffer("_markers", self.get_buffer("_markers"), persistent=False)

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
