"""AllenNLP's `ElmoLstm`, which maps the words' vectors to the LSTMs' layers."""

import torch
from torch import Tensor

from ...model.base_model import ElmoModel
from .carried_state import CarriedState
from .weights import bind_weights, is_trained, take_weights

_PREFIX = "_elmo_lstm."


class ElmoLstm(CarriedState):
    def __init__(self, model: ElmoModel, requires_grad: bool, stateful: bool) -> None:
        super().__init__(stateful)
        take_weights(model, self, _PREFIX, requires_grad)
        self._frame = (model,)
        self.input_size = self.hidden_size = model.config.projection_size
        self.cell_size, self.num_layers = model.config.cell_size, model.config.num_hidden_layers
        self.requires_grad = requires_grad

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Turn [batch, positions, size] into [layers, batch, positions, 2 * size]."""
        needs_gradient = is_trained(self) or (inputs.requires_grad and torch.is_grad_enabled())
        with torch.set_grad_enabled(needs_gradient):
            bilm = bind_weights(self._frame[0], self, _PREFIX).bilm
            state = self.load(bilm.fresh_state(len(mask), next(self.parameters())))
            layers, end = bilm(inputs, mask, None, state)
            self.store(end)
            return torch.stack(layers[1:])
