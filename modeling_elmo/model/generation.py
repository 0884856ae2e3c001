"""Text generation with one direction of the biLM, at a constant cost for each new word."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin
from transformers.generation.utils import ALL_CACHE_NAMES
from transformers.utils import ModelOutput

from .errors import InputError
from .packing import State
from .tokenization import ElmoTokenizer
from .words import BOS_ID, EOS_ID, PAD_ID, UNK_ID

_CACHE = ALL_CACHE_NAMES[0]  # The name of this argument differs among transformers' versions.


@dataclass
class LstmCache:
    """The LSTMs' state, which takes the place of a transformer's cache of keys and values."""

    state: State
    length: int  # This many positions have been read.

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, beams: Tensor) -> None:
        self.state = State(*(part.index_select(0, beams.to(part.device)) for part in self.state))


@dataclass
class GenerationStep:
    """What one step of generation needs besides the new words."""

    is_backward: bool
    cache: LstmCache | None


@dataclass
class NextWordOutput(ModelOutput):
    logits: Tensor | None = None  # [batch, 1, vocabulary]
    cache: Any = None
    past_key_values: Any = None
    hidden_states: None = None
    attentions: None = None


class ElmoGenerationMixin(GenerationMixin):
    """Gives the language model `generate`. Its `forward` hands each step on to `next_word`."""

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
        """Continue a prompt, with the options of transformers' `generate`.

        Args:
            inputs: The prompt's word ids [batch, positions], padded on either side.
            input_ids: The same, under the tokenizer's name for them.
            char_ids: Their spellings. Without them, an unknown word is read as `<UNK>`.
            attention_mask: [batch, positions], 0 at padding.
            direction: "backward" takes the prompt as an ending, and puts the new words before it.
            **kwargs: Options such as `max_new_tokens`. The `tokenizer` spells the new words, and
                is by default the one that was saved with the model.

        Returns:
            The word ids of the prompt as it was given, with those of the new words.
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
        rows, padding = self.config.vocab_size, self.config.vocab_padding
        banned = [PAD_ID, opening, UNK_ID, *range(rows - padding, rows)]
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
        """Spell the words that have not been read yet. transformers calls this at each step."""
        cache = kwargs.get(_CACHE)
        done = 0 if cache is None else cache.length
        ids, in_prompt = input_ids[:, done:], max(0, prompt_mask.shape[1] - done)
        # The mask stays on the CPU, so that reading it does not wait for a GPU.
        mask = torch.ones(ids.shape, dtype=torch.bool, device="cpu")
        mask[:, :in_prompt] = prompt_mask[:, done:]
        char_ids = None
        if speller is not None:
            spelled = speller.spell(speller.convert_ids_to_tokens(ids.flatten().tolist()))
            char_ids = torch.from_numpy(spelled).to(ids).reshape(*ids.shape, -1)
            if prompt_char_ids is not None:
                char_ids[:, :in_prompt] = prompt_char_ids[:, done:]
        reading = GenerationStep(is_backward, cache)
        return {"input_ids": ids, "char_ids": char_ids, "attention_mask": mask, "reading": reading}

    def next_word(
        self, input_ids: Any, char_ids: Tensor | None, mask: Any, reading: GenerationStep
    ) -> NextWordOutput:
        """Run one direction on the new words, and return logits for the last position only."""
        bilm, cache = self.elmo.bilm, reading.cache
        stack = bilm.backward_stack if reading.is_backward else bilm.forward_stack
        spellings = None if char_ids is None else char_ids.flatten(0, 1)
        vectors = self.elmo.token_encoder(input_ids.flatten(), spellings).unflatten(0, mask.shape)
        layers, state = stack(vectors, mask, None, cache and cache.state)
        last = (mask * torch.arange(mask.shape[1], device="cpu")).amax(dim=1).to(vectors.device)
        top = layers[-1].take_along_dim(last[:, None, None], dim=1)  # [batch, 1, size]
        logits = self.softmaxes[-1 if reading.is_backward else 0](top)
        length = mask.shape[1] + (0 if cache is None else cache.length)
        return NextWordOutput(logits=logits, **{_CACHE: LstmCache(state, length)})  # type: ignore[arg-type]

    def _speller(self, tokenizer: ElmoTokenizer | None) -> ElmoTokenizer | None:
        if (config := self.config).char_embedding_size is None:
            return None
        tokenizer = self.saved_tokenizer() if tokenizer is None else tokenizer
        if tokenizer is None or len(tokenizer) + config.vocab_padding != config.vocab_size:
            raise InputError(
                "This model reads characters, and needs its tokenizer to spell the words that it "
                "writes. Call generate(..., tokenizer=tokenizer)."
            )
        return tokenizer
