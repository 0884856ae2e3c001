"""The processes of a run, and the ways in which they agree.

They agree on the host, through gloo. NCCL would end the run when a process has waited ten minutes
for another to save, and would make each wait for its GPU.
"""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, distributed

from .model.errors import InputError
from .training.arguments import PretrainingArguments

_PATIENCE = timedelta(hours=12)  # a process that has died is noticed at once, by its socket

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
                dynamo_backend="no",  # --torch_compile knows what to leave out
                kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
            )
        except ValueError as error:
            raise InputError(f"accelerate cannot start: {error}") from error
        self.rank, self.size = accelerator.process_index, accelerator.num_processes
        self.is_main, self.device = accelerator.is_main_process, accelerator.device
        if accelerator.mixed_precision == "fp16" and self.device.type == "cpu":
            raise InputError("fp16 needs a GPU. Leave it out.")
        self._hosts = None
        if self.size > 1:
            self._hosts = distributed.new_group(backend="gloo", timeout=_PATIENCE)

    def close(self) -> None:
        """End the hosts' group, and wait for its threads.

        One that was still freeing the last message when Python exited would abort the process.
        """
        hosts, self._hosts = self._hosts, None
        if hosts is not None:
            distributed.destroy_process_group(hosts)

    def sum(self, values: Tensor) -> Tensor:
        """Of a few numbers on the CPU."""
        return torch.tensor(sum(self.gather(values.numpy())))

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self._hosts)
        return values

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
