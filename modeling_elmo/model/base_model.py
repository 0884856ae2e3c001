"""`ElmoModel`: a tokenized batch to contextual vectors."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.utils import ModelOutput, can_return_tuple

from .bilm import BiLM, State
from .configuration import ElmoConfig
from .errors import InputError
from .pretrained import ElmoPreTrainedModel
from .resizing import with_rows
from .scalar_mix import ScalarMix
from .spelling import special_char_ids
from .token_encoder import TokenEncoder
from .words import BOS_ID, EOS_ID, PAD_ID


@dataclass
class ElmoOutput(ModelOutput):
    """All vectors are `hidden_size` wide and zero at padding.

    Attributes:
        last_hidden_state: The mix of all layers, [batch, positions, hidden_size].
        pooler_output: The mean of the mix over words, without the markers, [batch, hidden_size].
        hidden_states: Layers 0 to L, if asked for.
        state: The final LSTM state, if asked for or if one was given.
    """

    last_hidden_state: Tensor | None = None
    pooler_output: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    state: State | None = None


class ElmoModel(ElmoPreTrainedModel):
    """`token_encoder`, then `bilm`, then `scalar_mix`."""

    _keys_to_ignore_on_load_unexpected = [  # noqa: RUF012
        *ElmoPreTrainedModel._keys_to_ignore_on_load_unexpected,
        r"^softmaxes\.",
    ]

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.token_encoder = TokenEncoder(config)
        self.bilm = BiLM(config)
        self.scalar_mix = ScalarMix(
            config.num_hidden_layers + 1,
            dropout=config.mix_dropout,
            layer_norm=config.mix_layer_norm,
            l2_penalty=config.mix_l2_penalty,
        )
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        char_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        state: tuple[Tensor, Tensor] | None = None,
        return_state: bool = False,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> ElmoOutput:
        """Embed a batch from `ElmoTokenizer`. The model keeps nothing between calls.

        Args:
            input_ids: [batch, positions]. Only models with a word embedding need them.
            char_ids: [batch, positions, max_word_length]. Only character models need them.
            attention_mask: [batch, positions], 0 at padding. By default, where the ids are 0.
            token_type_ids: Like the mask. Where it changes, a new text starts from a fresh state.
            state: An earlier output's `state`, to go on from. None is a fresh state: zero, or
                with `config.warm_start` the model's saved one.
            return_state: Return the final state even though none was given.
            output_hidden_states: Return every layer too.
        """
        if kwargs.get("inputs_embeds") is not None:
            raise InputError("ELMo takes no inputs_embeds. Pass token vectors to model.bilm.")
        mask = self.real_positions(input_ids, char_ids, attention_mask)
        wants_state = return_state or state is not None
        layers, end = self._layers(input_ids, char_ids, mask, token_type_ids, state, wants_state)
        mix = self.scalar_mix(layers)

        is_word = (mask & ~self.is_marker(input_ids, char_ids)).unsqueeze(2)
        # Summed in at least float32: a long text overflows half precision.
        total = (mix * is_word).sum(dim=1, dtype=torch.promote_types(mix.dtype, torch.float32))
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        return ElmoOutput(
            last_hidden_state=mix,
            pooler_output=(total / is_word.sum(dim=1).clamp(min=1)).to(mix.dtype),
            hidden_states=layers if output_hidden_states else None,
            state=end if wants_state else None,
        )

    def _layers(
        self,
        input_ids: Tensor | None,
        char_ids: Tensor | None,
        mask: Tensor,
        token_type_ids: Tensor | None,
        state: tuple[Tensor, Tensor] | None,
        wants_state: bool,
    ) -> tuple[tuple[Tensor, ...], State | None]:
        on_host = mask.cpu()  # both parts plan by it, and this way an accelerator waits once
        vectors, word_rows = self.token_encoder.encode_distinct(input_ids, char_ids, on_host)
        return self.bilm(vectors, on_host, token_type_ids, state, word_rows, wants_state)

    def resize_token_embeddings(self, new_num_tokens: int) -> None:  # type: ignore[override]
        """Follow the tokenizer after `add_tokens`: pass `len(tokenizer)`."""
        self.config.vocab_size = new_num_tokens
        if (embedding := self.token_encoder.word_embedding) is not None:
            embedding.weight = with_rows(embedding.weight, new_num_tokens)
            embedding.num_embeddings = new_num_tokens

    def real_positions(
        self, input_ids: Tensor | None, char_ids: Tensor | None, attention_mask: Tensor | None
    ) -> Tensor:
        """The boolean mask [batch, positions] of what is not padding."""
        self.token_encoder.check_inputs(input_ids, char_ids)
        ids = input_ids if char_ids is None else char_ids[..., 0]
        assert ids is not None
        mask = ids != PAD_ID if attention_mask is None else attention_mask.bool()
        if ids.dim() != 2 or mask.shape != ids.shape:
            raise InputError(
                f"The ids are {list(ids.shape)} and the mask is {list(mask.shape)}, but both must "
                'be [batch, positions]. Tokenize with padding=True and return_tensors="pt".'
            )
        return mask

    def is_marker(self, input_ids: Tensor | None, char_ids: Tensor | None) -> Tensor:
        if self.token_encoder.char_cnn is None:
            assert input_ids is not None
            return (input_ids == BOS_ID) | (input_ids == EOS_ID)
        assert char_ids is not None
        specials = special_char_ids(self.config.char_vocab_size)
        first = char_ids[..., 1]
        return (first == specials.begin_sentence) | (first == specials.end_sentence)
