"""One step of truncated backpropagation, on this process's rows of the global batch.

More processes and more accumulation both just add rows. So without dropout, any way of sharing the
same rows takes the same steps.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.corpus.windows import Window
from ..distributed import Processes
from ..model.language_model import ElmoForLanguageModeling
from ..model.packing import State
from .arguments import PretrainingArguments
from .batch_loss import BatchLoss
from .cuda_graph_step import ReplayedStep
from .optimizer import Optimizer
from .regularisers import WeightAverage, dropping_weights
from .sparse_tables import TouchedRows, sparse_tables
from .step_plan import Plan, Planner


class Outcome(NamedTuple):
    sums: Tensor | None  # what `MetricSums` adds, over all processes. None if the step was skipped.
    loss_scale: float  # of fp16's scaler, or else 1


class Stepper:
    def __init__(
        self,
        model: ElmoForLanguageModeling,
        target_counts: NDArray[np.int64],
        arguments: PretrainingArguments,
        processes: Processes,
    ) -> None:
        self.model, self._arguments, self._processes = model, arguments, processes
        batches = arguments.gradient_accumulation_steps
        batches = batches or processes.accelerator.gradient_accumulation_steps
        rows = arguments.per_device_train_batch_size * batches
        self.all_rows = rows * processes.size
        self.own_rows = range(processes.rank * rows, (processes.rank + 1) * rows)

        self._planner = Planner(model, target_counts, arguments, processes)
        self._tables = sparse_tables(model)
        self.optimizer = Optimizer(model, self._tables, arguments, processes)
        self.average = WeightAverage(model)
        self._loss = self._prepared(BatchLoss(model, arguments.word_dropout))
        # The LSTMs' state between windows: [direction, rows, layers, width].
        shape = 2, rows, model.config.num_hidden_layers
        widths = model.config.projection_size, model.config.cell_size
        self._carried = State(*(torch.zeros(*shape, w, device=processes.device) for w in widths))

        self._usual_shapes: list[Any] | None = None
        self._usual_step = (
            ReplayedStep(self._step, processes) if arguments.cuda_graphs else self._step
        )
        self._own_seed: int | None = None
        self._unread: list[Tensor] = []
        self.bytes_summed = 0  # of gradients, at the latest step

    def rehearse(self, windows: Sequence[Window]) -> None:
        """Call it first, with the same windows at every launch, so that a resumed run is alike."""
        arguments, processes = self._arguments, self._processes
        wants_fixed_shapes = arguments.torch_compile or processes.device.type != "cpu"
        if wants_fixed_shapes and arguments.batching == "windows":
            self._planner.fix_shapes(windows)
        plan = self._planner.plan(windows[0], np.random.default_rng(0))
        if wants_fixed_shapes and arguments.batching == "windows":
            self._usual_shapes = self._shapes(plan)
        if processes.size > 1:
            # DistributedDataParallel lays its buckets out anew after its first pass, and the order
            # in which three or more processes add a number depends on its place there.
            self._loss.train()
            with self._using_tf32():
                self._backward(plan.on_device(processes.device))
            self.optimizer.clear()
            self.reset_rows()

    def take(self, window: Window, step: int, learning_rate: float) -> None:
        """An accelerator is only given the work. `outcomes` waits for it."""
        processes = self._processes
        # All chance follows from the step's number, so a checkpoint needs no generator's state.
        shared = np.random.default_rng([self._arguments.seed, step, 2**32 - 1])
        shared_seed, *own_seeds = shared.integers(2**32, size=1 + processes.size).tolist()
        plan = self._planner.plan(window, np.random.default_rng(shared_seed))
        torch.manual_seed(shared_seed)
        self._own_seed = own_seeds[processes.rank] if processes.size > 1 else None
        self.optimizer.rate.fill_(learning_rate)
        if not self.model.training:
            self._loss.train()
        with self._using_tf32():
            if self._shapes(plan) == self._usual_shapes:
                self._unread.append(self._usual_step(plan.on_device(processes.device)))
                return
            # Such steps are too few to repay compiling.
            is_compiled = self._arguments.torch_compile
            with torch.compiler.set_stance("force_eager") if is_compiled else nullcontext():
                self._unread.append(self._step(plan.on_device(processes.device)))

    @property
    def num_unread(self) -> int:
        return len(self._unread)

    def outcomes(self) -> list[Outcome]:
        """Of the steps taken since the last call. Every process must call this."""
        own, self._unread = torch.stack(self._unread).cpu(), []
        sums = self._processes.sum(own[:, :-2]).unflatten(1, (2, 3))
        return [
            Outcome(None if is_skipped else step_sums, scale)
            for step_sums, (is_skipped, scale) in zip(sums, own[:, -2:].tolist(), strict=True)
        ]

    def reset_rows(self) -> None:
        for part in self._carried:
            part.zero_()

    def state(self) -> dict[str, Tensor]:
        """Every process must call this, with the average in use."""
        by_row = {k: v.transpose(0, 1).contiguous() for k, v in self._carried._asdict().items()}
        parts = {
            "carried": self._processes.accelerator.gather(by_row),
            "optimizer": self.optimizer.state(),
            "average": self.average.state(),
        }
        return {f"{part}/{k}": v for part, values in parts.items() for k, v in values.items()}

    def load_state(self, state: Mapping[str, Tensor], keeps_rows: bool) -> None:
        def part(name: str) -> dict[str, Tensor]:
            prefix = f"{name}/"
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        self.optimizer.load_state(part("optimizer"))
        self.average.load_state(part("average"))
        if keeps_rows:
            for name, own in self._carried._asdict().items():
                rows = part("carried")[name][self.own_rows.start : self.own_rows.stop]
                own.copy_(rows.transpose(0, 1))

    def _prepared(self, loss: BatchLoss) -> Any:
        """With autocast, and for several processes in DistributedDataParallel.

        That also gives every process the first one's weights. Processors differ in how they round
        random numbers, so one seed is not enough.
        """
        if self._arguments.torch_compile:
            loss.compile_whole()
        sparse = [weight for table in self._tables for weight in table]
        for weight in sparse:
            weight.requires_grad_(False)
        prepared = self._processes.accelerator.prepare(loss.train())
        for weight in sparse:
            weight.requires_grad_(True)
        return prepared

    def _step(self, plan: Plan) -> Tensor:
        """All of it is on the device. Returns the sums, whether it was skipped, and the scale."""
        with dropping_weights(self.model, self._arguments.weight_dropout):
            if self._own_seed is not None:
                torch.manual_seed(self._own_seed)
            sums, touched = self._backward(plan)
        sparse = [grad for rows in touched for grad in rows.gradients()]
        for grad in sparse if self._processes.size > 1 else ():
            grad.copy_(self._processes.accelerator.reduce(grad, "mean"))
        self.bytes_summed = sum(tensor.nbytes for tensor in (*self.optimizer.dense, *sparse))
        is_skipped, scale = self.optimizer.step(touched)
        for part in self._carried:  # after a skipped step, it may not be finite either
            part.masked_fill_(is_skipped.bool(), 0)
        return torch.cat([sums.flatten(), is_skipped[None], scale[None]])

    def _backward(self, plan: Plan) -> tuple[Tensor, list[TouchedRows]]:
        touched = list(map(TouchedRows.of, self._tables, plan.table_ids))
        sums, size = [], self._arguments.per_device_train_batch_size
        for n, (batch, slots) in enumerate(zip(plan.batches, plan.table_slots, strict=True)):
            carried = [part[:, n * size : (n + 1) * size] for part in self._carried]
            is_last = n == len(plan.batches) - 1
            with nullcontext() if is_last else self._processes.accelerator.no_sync(self._loss):
                table_rows = [rows.read(own) for rows, own in zip(touched, slots, strict=True)]
                found, end = self._loss(batch, State(*(p.clone() for p in carried)), table_rows)
                # The processes' gradients are averaged, and their sum is wanted.
                self.optimizer.backward(found[:, 0].sum() * self._processes.size / plan.num_targets)
            sums.append(found.detach())
            for part, ended in zip(carried, end, strict=True):
                part.copy_(ended)
        return torch.stack(sums).sum(dim=0), touched

    def _shapes(self, plan: Plan) -> list[Any]:
        """Several processes do not pad the tables' rows, which the model does not see."""
        return (plan if self._processes.size == 1 else plan._replace(table_ids=[])).shapes()

    @contextmanager
    def _using_tf32(self) -> Iterator[None]:
        """Only for steps: validation is exact."""
        products = torch.backends.cuda.matmul
        if self._processes.device.type == "cpu":
            yield
            return
        before, products.allow_tf32 = products.allow_tf32, self._arguments.tf32
        try:
            yield
        finally:
            products.allow_tf32 = before
