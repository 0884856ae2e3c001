"""A model's weights under AllenNLP's names and in its layout, and the model that runs on them.

Holding them so lets AllenNLP's state dicts, optimizer states and patterns of parameter names work
as they are.
"""

import copy
from collections.abc import Iterator
from operator import attrgetter
from typing import TypeVar

from torch import Tensor, nn

from ...convert.allennlp.layout import highway_names, join_highway, lstm_names, split_highway
from ...model.base_model import ElmoModel
from ...model.configuration import ElmoConfig

Module = TypeVar("Module", bound=nn.Module)
Names = Iterator[tuple[str, tuple[str, ...]]]  # theirs, and the one or two of ours that it holds


def names(config: ElmoConfig) -> Names:
    """In the order of AllenNLP's parameters."""
    theirs, cnn = "_token_embedder", "token_encoder.char_cnn"
    kinds = "weight", "bias"
    yield f"{theirs}._char_embedding_weights", (f"{cnn}.embedding.weight",)
    for i in range(len(config.char_filters)):
        for kind in kinds:
            yield f"{theirs}.char_conv_{i}.{kind}", (f"{cnn}.convolutions.{i}.{kind}",)
    for i in range(config.num_highways):
        for kind in kinds:
            yield f"{theirs}._highways._layers.{i}.{kind}", highway_names(i, kind)
    for kind in kinds if config.token_projection else ():
        yield f"{theirs}._projection.{kind}", (f"token_encoder.projection.{kind}",)
    for name, ours, _ in lstm_names(config):
        yield f"_elmo_lstm.{name}", (ours,)


def move_weights(model: ElmoModel, holder: nn.Module, requires_grad: bool) -> None:
    """Make the model's weights the holder's parameters. The model is left as an empty frame."""
    for theirs, ours in names(model.config):
        parts = [model.get_parameter(name).detach() for name in ours]
        *path, leaf = theirs.split(".")
        module = holder
        for step in path:
            if step not in module._modules:
                module.add_module(step, nn.ModuleList() if step == "_layers" else nn.Module())
            module = module.get_submodule(step)
        weight = join_highway(*parts) if len(parts) == 2 else parts[0]
        module.register_parameter(leaf, nn.Parameter(weight, requires_grad))
    model.to("meta")


def model_on(frame: ElmoModel, holder: nn.Module) -> ElmoModel:
    """A model that computes with the holder's present weights, and passes gradients to them.

    It is made for one call, so it cannot go stale, and threads do not share it.
    """
    model = _copy_modules(frame)
    for theirs, ours in names(frame.config):
        weight: Tensor = attrgetter(theirs)(holder)
        for name, part in zip(
            ours, split_highway(weight) if len(ours) == 2 else [weight], strict=True
        ):
            path, _, leaf = name.rpartition(".")
            model.get_submodule(path)._parameters[leaf] = part  # type: ignore[assignment]
    mix = model.scalar_mix._parameters
    mix["weights"] = weight.new_zeros(frame.config.num_hidden_layers + 1)  # type: ignore[assignment]
    mix["gamma"] = weight.new_ones(1)  # type: ignore[assignment]
    return model


def _copy_modules(module: Module) -> Module:
    """Like `deepcopy`, but only of what `model_on` changes, which is far quicker."""
    twin = copy.copy(module)
    twin._parameters = dict(module._parameters)
    twin._modules = {name: _copy_modules(child) for name, child in module.named_children()}
    return twin
