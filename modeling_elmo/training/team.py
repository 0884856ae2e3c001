"""The processes of a run, and the ways in which they agree."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from torch import Tensor

from ..core.errors import InputError
from .arguments import PretrainingArguments

Result = TypeVar("Result")


class Team:
    def __init__(self, arguments: PretrainingArguments) -> None:
        precision = "bf16" if arguments.bf16 else "fp16" if arguments.fp16 else None
        for plugin in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
            if os.environ.get(f"ACCELERATE_USE_{plugin}", "").lower() == "true":
                raise InputError(f"Pretraining does not use {plugin}. Launch it with --multi_gpu.")
        try:
            self.accelerator = accelerator = Accelerator(
                cpu=arguments.use_cpu,
                mixed_precision=precision,
                log_with=[name for name in arguments.report_to if name != "none"] or None,
                project_dir=arguments.output_dir / "runs",
            )
        except ValueError as error:
            raise InputError(f"accelerate cannot start: {error}") from error
        self.rank, self.size = accelerator.process_index, accelerator.num_processes
        self.is_main, self.device = accelerator.is_main_process, accelerator.device
        if accelerator.mixed_precision == "fp16" and self.device.type == "cpu":
            raise InputError("fp16 needs a GPU. Leave it out, or use bf16.")

    def sum(self, values: Tensor) -> Tensor:
        if self.size == 1:
            return values
        return self.accelerator.reduce(values.to(self.device), "sum").to(values.device)

    def gather(self, value: Any) -> list[Any]:
        return gather_object([value])

    def copy_from_main(self, model: torch.nn.Module) -> None:
        """Processors differ in how they round random numbers, so one seed is not enough."""
        for weight in model.parameters():
            broadcast(weight.detach())

    def on_all(self, work: Callable[[], Result]) -> list[Result]:
        """Each process's result. If one fails, all do, so that none is left waiting."""
        result = problem = None
        try:
            result = work()
        except (InputError, OSError) as error:
            problem = str(error)
        problems, results = zip(*self.gather((problem, result)), strict=True)
        if problem := next(filter(None, problems), None):
            raise InputError(problem)
        return list(results)

    def on_main(self, work: Callable[[], Result]) -> Result:
        """The same for work that only the first process does."""
        result: Any = self.on_all(lambda: work() if self.is_main else None)[0]
        return result
