"""A sum over features that gives each row the same result in a batch of any size."""

import numpy as np
import torch
from torch import Tensor


def sum_blocks(values: Tensor, block_size: int, block_count: int = 1) -> Tensor:
    """Map (n, `block_count` × `block_size`) to the (n, `block_count`) sums of adjacent columns.

    onnxruntime's ReduceSum changes its order of addition with the row count; its MatMul does not.
    """
    return values @ torch.from_numpy(np.eye(block_count, dtype=np.float32).repeat(block_size, 0))
