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
Names = Iterator[tuple[str, tuple[str, ...]]]  # an AllenNLP name, and one or two `ElmoModel` names


def parameter_names(config: ElmoConfig) -> Names:
    """Yield AllenNLP's parameter names in its order, each with those of the tensors it holds."""
    prefix, cnn = "_token_embedder", "token_encoder.char_cnn"
    kinds = "weight", "bias"
    yield f"{prefix}._char_embedding_weights", (f"{cnn}.embedding.weight",)
    for i in range(len(config.char_filters)):
        for kind in kinds:
            yield f"{prefix}.char_conv_{i}.{kind}", (f"{cnn}.convolutions.{i}.{kind}",)
    for i in range(config.num_highways):
        for kind in kinds:
            yield f"{prefix}._highways._layers.{i}.{kind}", highway_names(i, kind)
    for kind in kinds if config.token_projection else ():
        yield f"{prefix}._projection.{kind}", (f"token_encoder.projection.{kind}",)
    for name, model_name, _ in lstm_names(config):
        yield f"_elmo_lstm.{name}", (model_name,)


def move_weights(model: ElmoModel, holder: nn.Module, requires_grad: bool) -> None:
    """Make the model's weights parameters of `holder`, and move the model to the meta device."""
    for allennlp_name, model_names in parameter_names(model.config):
        parts = [model.get_parameter(name).detach() for name in model_names]
        *path, leaf = allennlp_name.split(".")
        module = holder
        for step in path:
            if step not in module._modules:
                module.add_module(step, nn.ModuleList() if step == "_layers" else nn.Module())
            module = module.get_submodule(step)
        weight = join_highway(*parts) if len(parts) == 2 else parts[0]
        module.register_parameter(leaf, nn.Parameter(weight, requires_grad))
    model.to("meta")


def bind_weights(template: ElmoModel, holder: nn.Module) -> ElmoModel:
    """Return a copy of `template` that uses the weights of `holder` and passes gradients to them.

    A copy is made for each call, so it cannot go stale, and threads do not share it.
    """
    model = _copy_modules(template)
    for allennlp_name, model_names in parameter_names(template.config):
        weight: Tensor = attrgetter(allennlp_name)(holder)
        parts = split_highway(weight) if len(model_names) == 2 else [weight]
        for name, part in zip(model_names, parts, strict=True):
            path, _, leaf = name.rpartition(".")
            model.get_submodule(path)._parameters[leaf] = part  # type: ignore[assignment]
    mix = model.scalar_mix._parameters
    mix["weights"] = weight.new_zeros(template.config.num_hidden_layers + 1)  # type: ignore[assignment]
    mix["gamma"] = weight.new_ones(1)  # type: ignore[assignment]
    return model


def _copy_modules(module: Module) -> Module:
    """Copy the module tree but not its tensors, which is far quicker than `deepcopy`."""
    clone = copy.copy(module)
    clone._parameters = dict(module._parameters)
    clone._modules = {name: _copy_modules(child) for name, child in module.named_children()}
    return clone
