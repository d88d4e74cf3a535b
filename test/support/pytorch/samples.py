"""Makes tensors on which each way of measuring must agree with the host's kernels."""

import math
import random

import torch

from tensortap.pytorch._tensors import ELEMENT_TYPES


def samples():
    """Yields tensors of every dtype, with random shapes and strides and some awkward values."""
    torch.manual_seed(0)
    draw = random.Random(0)
    for dtype in ELEMENT_TYPES:
        for _ in range(6):
            shape = [draw.choice([1, 2, 5, 16, 17, 40]) for _ in range(draw.randrange(4))]
            values = (
                torch.randn(shape, dtype=torch.cdouble if dtype.is_complex else torch.double) * 20
            )
            if not dtype.is_complex and not dtype.is_floating_point:
                values = values.long()
            if str(dtype).startswith("torch.float4"):  # torch can't convert to this type.
                values = (values * 9).long().to(torch.uint8).view(dtype)
            yield values.to(dtype).permute(draw.sample(range(len(shape)), len(shape)))
    for special in ([math.nan], [math.inf], [math.inf, -math.inf], [3e38, 3e38], [1e-42], []):
        yield torch.tensor([0.0, *special])
    yield torch.tensor([1e300, -1e299, 1e300], dtype=torch.double)
    yield torch.tensor([2**63 - 1, -(2**63), 3])
    yield torch.zeros(2, 0)
    yield torch.randn(3, 70, 50)  # The device path reduces this one in several pieces.
