"""Tells hooks/native/pytorch/storages.h which memory a tensor lies in."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import torch

from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._tensors import is_dtensor, is_opaque_wrapper

_WORD = ctypes.sizeof(ctypes.c_uint64)
# In no release of torch are its objects smaller than these numbers of words.
_PYTHON_TENSOR_WORDS, _IMPLEMENTATION_WORDS, _STORAGE_WORDS = 4, 16, 4


class Offsets(NamedTuple):
    """Says where fields lie in torch's objects, in bytes."""

    implementation: int  # A Python tensor points to its implementation here.
    storage: int  # The implementation points to its storage here.
    counter: int  # The implementation points to its version counter here.
    version: int  # The counter has the version here, in 32 bits.
    weak_count: int  # A weak reference to a storage adds `weak_unit` to the 64 bits here.
    weak_unit: int


def find_offsets() -> Offsets | None:
    """Find each field by its value in a sample tensor. Return None unless all are unambiguous."""
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), unobserved():
        tensor = torch.empty(1, device="cpu")
        # Of these two, only the first shares the tensor's version counter.
        detached, data = tensor.detach(), tensor.data
        storage = tensor.untyped_storage()
        own, shared, apart = (
            _words(each._cdata, _IMPLEMENTATION_WORDS) for each in (tensor, detached, data)
        )
        try:
            counter = _only([a == b != c for a, b, c in zip(own, shared, apart, strict=True)])
            return Offsets(
                _only([word == tensor._cdata for word in _words(id(tensor), _PYTHON_TENSOR_WORDS)]),
                _only([word == storage._cdata for word in own]),
                counter,
                _find_version(tensor, own[counter // _WORD]),
                *_find_weak_count(storage),
            )
        except LookupError:
            return None


def unwrap(tensor: Any) -> torch.Tensor | None:
    """Return the tensor whose memory holds the values of this instance of a subclass."""
    if is_dtensor(tensor):
        tensor = tensor._local_tensor
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        tensor = tensor.elem
    return None if is_opaque_wrapper(tensor) else tensor


def _find_version(tensor: torch.Tensor, counter: int) -> int:
    # The counter's size varies, and the version is its last field, so the search must end there.
    for offset in range(0, 4 * _WORD, ctypes.sizeof(ctypes.c_uint32)):
        field = ctypes.c_uint32.from_address(counter + offset)
        before = field.value
        tensor.zero_()
        if field.value == before + 1 == tensor._version:
            return offset
    raise LookupError


def _find_weak_count(storage: Any) -> tuple[int, int]:
    before = _words(storage._cdata, _STORAGE_WORDS)
    reference = storage._weak_ref()
    after = _words(storage._cdata, _STORAGE_WORDS)
    storage._free_weak_ref(reference)
    rises = [new - old for old, new in zip(before, after, strict=True)]
    offset = _only([rise != 0 for rise in rises])
    if reference != storage._cdata or rises[offset // _WORD] not in {1, 1 << 32}:
        raise LookupError
    return offset, rises[offset // _WORD]


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))


def _only(matches: list[bool]) -> int:
    """Return the offset of the only word that matches."""
    if matches.count(True) != 1:
        raise LookupError
    return matches.index(True) * _WORD
