"""Export a net to an ONNX file with a dynamic batch dimension."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

_OPSET = 18


def export_onnx(
    net: nn.Module, path: Path, example_inputs: dict[str, Tensor], output_names: list[str]
) -> None:
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but the dynamo exporter embeds source paths.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            net,
            tuple(example_inputs.values()),
            path,
            input_names=list(example_inputs),
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} for name in [*example_inputs, *output_names]},
            opset_version=_OPSET,
            dynamo=False,
        )
