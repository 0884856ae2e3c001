"""transformers' `generate` on one direction of the biLM, at a constant cost a word."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin
from transformers.generation.utils import ALL_CACHE_NAMES
from transformers.utils import ModelOutput

from .bilm import State
from .errors import InputError
from .tokenization import ElmoTokenizer
from .words import BOS_ID, EOS_ID, PAD_ID, UNK_ID

_CACHE = ALL_CACHE_NAMES[0]  # its name changes between versions


@dataclass
class Memory:
    """Takes the place of a transformer's cache."""

    state: State
    length: int  # the positions that it has read

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, beams: Tensor) -> None:
        self.state = State(*(part.index_select(0, beams.to(part.device)) for part in self.state))


@dataclass
class Reading:
    """What one step of generation needs besides the new words."""

    is_backward: bool
    memory: Memory | None


@dataclass
class NextWordOutput(ModelOutput):
    logits: Tensor | None = None  # [batch, 1, vocabulary]
    cache: Any = None
    past_key_values: Any = None
    hidden_states: None = None
    attentions: None = None


class Generates(GenerationMixin):
    """For `ElmoForLanguageModeling`, whose `forward` hands a `Reading` on to `next_word`."""

    config: Any
    device: Any
    elmo: Any
    softmaxes: Any
    saved_tokenizer: Any

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def generate(  # type: ignore[override]
        self,
        inputs: Tensor | None = None,
        *args: Any,
        input_ids: Tensor | None = None,
        char_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        direction: str = "forward",
        **kwargs: Any,
    ) -> Any:
        """As in transformers. The prompt is what the tokenizer gives, padded on either side.

        The result holds the prompt as it was given, and the new words after it.

        Args:
            char_ids: Without them, an unknown word of the prompt is read as `<UNK>`.
            direction: "backward" takes the prompt as an ending, and puts the new words before it.
            tokenizer: Spells the new words. By default, the one that was saved with the model.
        """
        if direction not in ("forward", "backward"):
            raise InputError(f"direction is {direction!r}, but must be forward or backward.")
        if kwargs.pop("token_type_ids", None) is not None:
            raise InputError("A pair of texts cannot be continued. Give one text as the prompt.")
        is_backward = direction == "backward"
        opening, closing = (EOS_ID, BOS_ID) if is_backward else (BOS_ID, EOS_ID)
        ids = inputs if input_ids is None else input_ids
        if ids is None:
            ids = torch.tensor([[opening]], device=self.device)
        if not torch.is_tensor(ids):
            raise InputError('The model takes tensors. Tokenize with return_tensors="pt".')
        mask = ids != PAD_ID if attention_mask is None else attention_mask.bool()
        if is_backward:
            ids, mask = ids.flip(1), mask.flip(1)
            char_ids = None if char_ids is None else char_ids.flip(1)
        # The marker that closes the prompt is stepped over, as the text goes on.
        is_last = mask & (mask.cumsum(dim=1) == mask.sum(dim=1, keepdim=True))
        mask = mask & ~(is_last & (ids == closing))
        if not mask.any(dim=1).all():
            raise InputError("A prompt needs its opening marker. Tokenize with special tokens.")

        given = kwargs.get("generation_config") or (args[0] if args else self.generation_config)
        banned = [PAD_ID, opening, UNK_ID]
        for name, value in {"suppress_tokens": banned, "pad_token_id": PAD_ID}.items():
            if getattr(given, name, None) is None:
                kwargs.setdefault(name, value)
        kwargs.setdefault("eos_token_id", closing)
        result = super().generate(  # type: ignore[misc]
            ids,
            *args,
            attention_mask=torch.ones_like(ids),
            prompt_mask=mask.cpu(),
            prompt_char_ids=char_ids,
            is_backward=is_backward,
            speller=self._speller(kwargs.get("tokenizer")),
            **kwargs,
        )
        if is_backward and torch.is_tensor(result):
            return result.flip(1)
        if is_backward:
            result["sequences"] = result.sequences.flip(1)  # type: ignore[union-attr,index]
        return result

    def prepare_inputs_for_generation(  # type: ignore[override]
        self,
        input_ids: Tensor,
        prompt_mask: Tensor,
        is_backward: bool,
        speller: ElmoTokenizer | None = None,
        prompt_char_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        memory = kwargs.get(_CACHE)
        done = 0 if memory is None else memory.length
        ids, in_prompt = input_ids[:, done:], max(0, prompt_mask.shape[1] - done)
        # On the host, which plans by it, so that an accelerator need not be asked for it.
        mask = torch.ones(ids.shape, dtype=torch.bool, device="cpu")
        mask[:, :in_prompt] = prompt_mask[:, done:]
        char_ids = None
        if speller is not None:
            spelled = speller.spell(speller.convert_ids_to_tokens(ids.flatten().tolist()))
            char_ids = torch.from_numpy(spelled).to(ids).reshape(*ids.shape, -1)
            if prompt_char_ids is not None:
                char_ids[:, :in_prompt] = prompt_char_ids[:, done:]
        reading = Reading(is_backward, memory)
        return {"input_ids": ids, "char_ids": char_ids, "attention_mask": mask, "reading": reading}

    def next_word(
        self, input_ids: Any, char_ids: Tensor | None, mask: Any, reading: Reading
    ) -> NextWordOutput:
        """Only one direction runs, and only the last position gets logits."""
        bilm, encoder, memory = self.elmo.bilm, self.elmo.token_encoder, reading.memory
        stack = bilm.backward_stack if reading.is_backward else bilm.forward_stack
        if mask.shape[1] == 1:  # looking for repeats would wait for an accelerator
            vectors = encoder(input_ids, char_ids)[:, 0]
            rows = torch.arange(len(vectors), device=vectors.device)[:, None]
        else:
            vectors, rows = encoder.encode_distinct(input_ids, char_ids, mask)
        layers, state = stack(vectors, rows, mask, None, memory and memory.state)
        last = (mask * torch.arange(mask.shape[1], device="cpu")).amax(dim=1).to(vectors.device)
        top = layers[-1].take_along_dim(last[:, None, None], dim=1)  # [batch, 1, size]
        logits = self.softmaxes[-1 if reading.is_backward else 0](top)
        length = mask.shape[1] + (0 if memory is None else memory.length)
        return NextWordOutput(logits=logits, **{_CACHE: Memory(state, length)})  # type: ignore[arg-type]

    def _speller(self, tokenizer: ElmoTokenizer | None) -> ElmoTokenizer | None:
        if self.config.char_embedding_size is None:
            return None
        tokenizer = self.saved_tokenizer() if tokenizer is None else tokenizer
        if tokenizer is None or len(tokenizer) != self.config.vocab_size:
            raise InputError(
                "This model reads characters, and needs its tokenizer to spell the words that it "
                "writes. Call generate(..., tokenizer=tokenizer)."
            )
        return tokenizer
