"""What all ELMo model classes share: starting values, strict loading, and saving with a card."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..hub.cards import write_card
from ..ops.dispatch import SETTING
from ..ops.precision import use_precision
from .configuration import ElmoConfig
from .errors import InputError
from .options import check_implementation
from .remote_code import SavesOwnCode
from .token_encoder import TokenEncoder
from .tokenization import ElmoTokenizer

_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder")


class ElmoPreTrainedModel(SavesOwnCode, PreTrainedModel):
    config: ElmoConfig
    config_class = ElmoConfig
    base_model_prefix = "elmo"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False  # or Trainer takes **kwargs as a promise to scale the loss
    # So that from_pretrained(warm_start=False) can leave a saved initial state out.
    _keys_to_ignore_on_load_unexpected = [r"\.initial_(hidden|cell)$"]  # noqa: RUF012
    # Stock loading fills these with random numbers and warns, which would give useless vectors.
    _required_modules: tuple[str, ...] = ("token_encoder", "bilm")
    pipeline_tag = "feature-extraction"  # for the card
    _origin: tuple[str, dict[str, Any]] | None = None
    _saved_tokenizer: ElmoTokenizer | None = None

    def __init__(self, config: ElmoConfig, *args: Any, **kwargs: Any) -> None:
        config.check()  # from_pretrained(x=...) sets options without checking them
        super().__init__(config, *args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        # Each module starts itself, so that it is the same when used alone. While this runs,
        # transformers makes torch.nn.init leave loaded weights as they are.
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()  # type: ignore[operator]

    def _freeze(self) -> None:
        """Turn off the gradients of the weights that this class does not train."""

    def saved_tokenizer(self) -> ElmoTokenizer | None:
        """The one in the place that this model was loaded from, fetched on first use."""
        if self._saved_tokenizer is None and self._origin is not None:
            place, options = self._origin
            self._saved_tokenizer = ElmoTokenizer.from_pretrained(place, **options)
        return self._saved_tokenizer

    def set_implementation(self, name: str) -> None:
        """Choose the code that computes this model. The choice is not saved with it.

        Args:
            name: "auto" uses the compiled kernels on a CPU where it can, and Triton's where they
                were measured to win: in half precision on Hopper GPUs. "torch" uses only
                PyTorch's operators. "triton" is "auto" with Triton's kernels on any GPU.
        """
        check_implementation(name)
        for module in self.modules():
            setattr(module, SETTING, name)

    def _rounding_to(self, precision: str) -> AbstractContextManager[None]:
        # A released copy of the code has a setting of its own, which this method reaches.
        return use_precision(precision)

    def enable_input_require_grads(self) -> None:
        """The stock method looks for a table of word vectors, which ELMo need not have."""
        encoders = (module for module in self.modules() if isinstance(module, TokenEncoder))
        self._require_grads_hooks = [e.register_forward_hook(_require_grad) for e in encoders]

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str] | None, *args: Any, **kwargs: Any
    ) -> Any:
        """As in transformers, but weights that disagree with the config are an error.

        With `ignore_mismatched_sizes=True`, those of the wrong shape start afresh.
        """
        wants_report = kwargs.pop("output_loading_info", False)
        allows_new_shapes = kwargs.pop("ignore_mismatched_sizes", False)
        loaded: Any = super().from_pretrained(
            pretrained_model_name_or_path,
            *args,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **kwargs,
        )
        model, report = loaded
        if problem := cls._loading_problem(report, allows_new_shapes):
            raise InputError(f"{pretrained_model_name_or_path}: {problem}")
        model._freeze()  # loading makes every weight trainable
        if (name := pretrained_model_name_or_path) is not None:
            place = os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)
            model._origin = place, {key: kwargs[key] for key in _HUB_OPTIONS if key in kwargs}
        return loaded if wants_report else model

    @classmethod
    def _loading_problem(cls, report: dict[str, Any], allows_new_shapes: bool) -> str | None:
        def required(names: Iterable[str]) -> list[str]:
            return sorted(
                name for name in names if set(name.split(".")) & set(cls._required_modules)
            )

        cure = "Use the config.json that was saved with these weights, with its sizes unchanged."
        if report["mismatched_keys"] and not allows_new_shapes:
            name, saved, wanted = min(report["mismatched_keys"])
            return f"{name} has shape {list(saved)}, but the config needs {list(wanted)}. {cure}"
        if missing := required(report["missing_keys"]):
            return f"the config needs {missing[0]}, which is not among the weights. {cure}"
        if unused := required(report["unexpected_keys"]):
            return f"the weights hold {unused[0]}, for which the config has no place. {cure}"
        return None

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As in transformers, with the code and a model card beside the weights."""
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)
        if is_main_process:
            write_card(self, Path(save_directory))

    def _upload_modified_files(
        self, working_dir: str | os.PathLike[str], repo_id: str, *args: Any, **kwargs: Any
    ) -> Any:
        # Both ways of pushing end here, having just put the Hub's card or a blank form over ours.
        write_card(self, Path(working_dir), repo_id)
        return super()._upload_modified_files(working_dir, repo_id, *args, **kwargs)


def _require_grad(module: nn.Module, inputs: object, output: Tensor) -> None:
    if torch.is_grad_enabled():
        output.requires_grad_(True)
