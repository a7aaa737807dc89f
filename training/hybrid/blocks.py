"""The layers from which the gas-path net and the influence net are built."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class Standardizer(nn.Module):
    """Maps each column to the z-score that the mean and standard deviation of `sample` define."""

    mean: Tensor
    std: Tensor

    def __init__(self, sample: Tensor, min_std: float | Tensor = 1e-3) -> None:
        super().__init__()
        self.register_buffer("mean", sample.mean(0).float())
        self.register_buffer("std", sample.std(0).clamp(min=min_std).float())

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def invert_transform(self, standardized: Tensor) -> Tensor:
        return standardized * self.std + self.mean


class ResidualBlock(nn.Module):
    """A linear map, initialized by least squares from `inputs` to `outputs`, plus a tanh MLP.

    A layer's bias is the last row of its matrix, so that the optimizer preconditions both together.
    """

    def __init__(self, inputs: Tensor, outputs: Tensor, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.hidden = nn.ParameterList(
            torch.randn(input_width + 1, output_width) * 0.6 / input_width**0.5
            for input_width, output_width in pairwise((inputs.shape[1], *widths))
        )
        design_matrix = nn.functional.pad(inputs.double(), (0, 1), value=1)
        ridge = 1e-7 * len(design_matrix) * torch.eye(design_matrix.shape[1])
        linear = torch.linalg.solve(
            design_matrix.T @ design_matrix + ridge, design_matrix.T @ outputs.double()
        ).float()
        # The rows of each matrix's parts. A split has a cheaper gradient than slices have.
        self.hidden_sizes = [[len(layer) - 1, 1] for layer in self.hidden]
        self.output_sizes = [widths[-1], inputs.shape[1], 1]
        self.output_layer = nn.Parameter(
            torch.cat([torch.zeros(widths[-1], outputs.shape[1]), linear])
        )

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs
        for index, layer in enumerate(self.hidden):
            weights, bias = layer.split_with_sizes(self.hidden_sizes[index])
            values = torch.addmm(bias, values, weights).tanh()
        weights, linear_weights, bias = self.output_layer.split_with_sizes(self.output_sizes)
        return torch.addmm(torch.addmm(bias, inputs, linear_weights), values, weights)
