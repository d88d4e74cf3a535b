"""Defines seed_all, which changes a run's results because the user asks for that."""

import os

import torch
import torch.nn.functional as F

from tensortap._control.debugger import controlling, debugger_exists
from tensortap._core.seeding import seed_host
from tensortap._errors import UsageError
from tensortap.pytorch import _fixed_draws, _npu
from tensortap.pytorch._adapter import TorchAdapter

# These make an NPU's collectives and matrix products add in the same order each time.
_DETERMINISTIC_NPU = {
    "HCCL_DETERMINISTIC": "True",
    "LCCL_DETERMINISTIC": "1",
    "CLOSE_MATMUL_K_SHIFT": "1",
    "ATB_LLM_LCOC_ENABLE": "0",
}


def seed_all(
    seed: int = 1234, mode: bool = False, rm_dropout: bool = False, is_enhanced: bool = False
) -> None:
    """Seed Python, NumPy, torch and all devices, so that two runs can be compared.

    `mode` turns on deterministic algorithms. `rm_dropout` makes dropout, dropout2d and dropout3d
    keep every element, since devices draw different masks from one seed. `is_enhanced` makes each
    call of a sampling function start from the seed again.
    """
    if not isinstance(is_enhanced, bool):
        raise UsageError(f"is_enhanced is {is_enhanced!r}. Pass True or False.")
    seed = seed_host(seed, mode, rm_dropout)
    if mode:
        make_npu_deterministic()
    if torch.version.cuda is not None:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.manual_seed(seed)  # This also seeds CUDA, and any registered backend, such as the NPU.
    torch.use_deterministic_algorithms(mode)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    if rm_dropout:
        _remove_dropout()
    if is_enhanced:
        _fixed_draws.fix_draws(seed)


def make_npu_deterministic() -> None:
    if _npu.package() is not None:
        os.environ.update(_DETERMINISTIC_NPU)


def _remove_dropout() -> None:
    for replacement in (dropout, dropout2d, dropout3d):
        if getattr(F, replacement.__name__) is replacement:
            continue
        setattr(F, replacement.__name__, replacement)
        if debugger_exists(TorchAdapter.framework):
            with controlling(TorchAdapter.framework) as controller:
                name = replacement.__name__
                controller.adapter.apis.add(F, name, f"Functional.{name}")
                controller.reinstall()


# These keep torch's signatures, and are spelt out so that TorchScript can compile them.


def dropout(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    if p < 0.0 or p > 1.0:
        raise ValueError(f"The dropout probability is {p}. It must lie between 0 and 1.")
    return input


def dropout2d(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    return dropout(input, p, training, inplace)


def dropout3d(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    return dropout(input, p, training, inplace)
