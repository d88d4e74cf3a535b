"""Lists every name that the C++ code in hooks/native looks up on tensortap's Python objects.

C++ finds these names by string, so the protocols here are what lets mypy check each framework's
implementation. The functions run inside the user's calls, with interception off. If one raises, a
value or a record is lost and the manifest says so, unless the error is the job's own.
"""

from __future__ import annotations

import abc
import os
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, Protocol

from tensortap._core.frames import Frame
from tensortap._core.memory_rules import MemoryRule
from tensortap._core.values import Kind
from tensortap._errors import warn

Hook = Callable[..., None]
# Given a plain tensor or None, and its shape, this returns the shape and the view of the part to
# record. It returns None to record the whole tensor.
Cut = Callable[[Any, tuple[int, ...]], tuple[tuple[int, ...], object] | None]


class Inspection(NamedTuple):
    """Describes a tensor or array whose own memory can't be read directly."""

    type_name: str
    dtype_name: str
    shape: tuple[int, ...]  # This is used only if there is no source.
    requires_grad: bool | None  # None leaves it out of the dump.
    source: object  # This is a plain tensor with the same values, or None.
    origin: tuple[int, ...] | None  # A shard begins at this index of the whole tensor.
    details: dict[str, object] | None  # These go under the dump's "tensortap" key.


class Inspected:
    """Stands for a tensor in a record, when we know more of it than the tensor itself says."""

    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection


class PendingStatistics(Protocol):
    """Stands for statistics that a device is still computing."""

    refusal: str | None  # If set, this says why there will be none, and nothing may be read back.
    held_bytes: int  # This much memory is held until the statistics are read back.
    sketch_error: float | None  # A weight's description gets this under the same name.


class GraphMemory(Protocol):
    """Keeps alive the memory that our launches in a CUDA graph read, as the user may free it."""

    def add(self, tensor: Any) -> None: ...
    def end_capture(self) -> None: ...


class OperatorCapture(Protocol):
    """Puts the framework's operators into a device graph, to measure tensors at each replay."""

    def is_capturing(self) -> bool:
        """Return whether this thread's work goes into the graph."""

    def begin(self, tensor: Any, origin: tuple[int, ...] | None) -> PendingStatistics: ...
    def end_capture(self) -> None: ...
    def after_replay(self) -> Callable[[Any], PendingStatistics]:
        """Return a function that turns a result of begin() into one that can be read back."""


class Cuda(abc.ABC):
    """Supplies what our CUDA kernel needs from a framework. GPUs are named by their ordinals."""

    def __init__(self, current_stream: Callable[[int], int]) -> None:
        self.current_stream = current_stream  # This returns the thread's CUstream on a GPU.
        self.wants_kernel = os.environ.get("TENSORTAP_DEVICE_PATH") != "framework"

    @abc.abstractmethod
    def current_device(self) -> int: ...

    @abc.abstractmethod
    def graph_methods(self) -> Sequence[Callable[..., object]]:
        """Return the methods that begin a graph's capture, end it and replay the graph."""

    @abc.abstractmethod
    def graph_memory(self) -> GraphMemory:
        """Return the GraphMemory for a capture that is about to begin."""

    @abc.abstractmethod
    def is_capturing(self, device: int) -> bool:
        """Return whether this thread's work on the GPU is being captured in a graph."""

    @abc.abstractmethod
    def samples(self, device: int) -> tuple[Any, ...]:
        """Make tensors on the GPU that take each of the kernel's paths, with values near 1."""

    def owns_current_stream(self, device: int) -> bool:
        """Return whether the framework made this thread's stream, and so never destroys it."""
        return False

    def warn_of_fallback(self, device: int, reason: str) -> None:
        warn(
            f"the CUDA kernel can't be used on GPU {device}: {reason}. Its tensors are measured "
            "with the framework's operators instead, which is far slower. The kernel needs "
            "compute capability 7.0 and driver 450 or later."
        )


class NativeCallbacks(Protocol):
    """Lists what the shared C++ code looks up, for every framework."""

    # hooks/native/tensors uses these.

    tensor_type: type
    # This maps the framework's dtypes to ElementTypes.
    element_types: dict[Any, int]
    # This copies a plain tensor on its device, without waiting.
    copy_tensor: Callable[[Any], object]
    to_host: Callable[[Any], object]

    # hooks/native/devices uses these.

    cuda: Cuda | None
    # This takes a plain tensor, its origin, the hook's number and whether the tensor is a weight.
    # It doesn't wait for the device.
    reduce_on_device: Callable[[Any, tuple[int, ...] | None, int, bool], PendingStatistics]
    # This waits for pending statistics, and returns the bytes of a tt_statistics for each. The
    # eight bytes of a weight's checksum follow those of its statistics.
    read_back: Callable[[Sequence[Any]], tuple[bytes, ...]]

    # hooks/native/values uses these.

    treat_host_as_device: bool
    classify: Callable[[type], Kind]
    # This returns the fields of a value whose kind is EXPANDED.
    expand: Callable[[Any], dict[str, object]]
    # This returns the JSON for a value whose kind is LITERAL.
    spell: Callable[[Any], object]
    # This returns the JSON for a value under the key `dtype` or `device`, or None for the usual.
    spell_keyword: Callable[[str, Any], object]
    inspect: Callable[[Any], Inspection]

    # hooks/native/calls uses these.

    describe_frame: Callable[[FrameType], Frame]
    # These name the call that a frame makes of a function, or of an object whose behaviour is
    # CALLS_RECEIVER. None leaves the call unrecorded, and the prefix "Op." makes it an extra call.
    name_call: Callable[[FrameType | None, Any], str | None]
    name_receiver: Callable[[FrameType | None, Any], str | None]
    # This returns whether the framework's dispatcher has called the running code, as for a mode or
    # a tensor subclass. It is None if the dispatcher never calls Python.
    is_dispatching: Callable[[], bool] | None
    # This says what the calls with a name do to memory.
    memory_rule_for: Callable[[str], MemoryRule]
    # This returns whether an error that a callback raised must be passed on to the user.
    is_jobs_error: Callable[[BaseException], bool]
    # This returns the asynchronous works in a collective's result.
    works_of: Callable[[Any], tuple[object, ...]]
    # This takes a module and two hooks, adds them inside the module's own hooks, and returns a
    # function that removes them. The first hook takes the module, args and kwargs. The second
    # takes the module, args and result.
    hook_around_body: Callable[[Any, Hook, Hook], Callable[[], None]]
    # This takes a call's result, the next sequence number from before the call, and two hooks. The
    # hooks run before and after each autograd node that the call made.
    hook_around_backward: Callable[[Any, int, Hook, Hook], None]

    # hooks/native/autograd uses these.

    # A module keeps its forward hooks in the attributes with these names.
    pre_hooks_attribute: str
    hooks_attribute: str
    # Nodes of this type may run the user's code.
    custom_node_type: type
    # This identifies a node. It is None if the node's address does that. Bit 62 of a key is set if
    # other leaves may have the same key, and such a leaf's gradient then lists no senders.
    node_key: Callable[[Any], int] | None
    # This returns the sequence number of the next node that this thread makes.
    next_sequence_number: Callable[[], int]
    # This returns the number of the running backward pass, or -1 outside one.
    current_backward_pass: Callable[[], int]
    at_end_of_backward_pass: Callable[[Callable[[], None]], object]
    # This returns the sum of two gradients, or None if computing it would need a collective.
    add_gradients: Callable[[Any, Any], object]
    # This returns a view's part of its base's gradient. It is None if views don't expose a base.
    gradient_of_view: Callable[..., object] | None


class TorchNativeCallbacks(NativeCallbacks, Protocol):
    """Adds what hooks/native/pytorch looks up."""

    # This is torch.Tensor's base class, whose attributes no package can replace.
    tensor_base: type | None
    storage_type: type
    # This is DLPack's capsule of C functions, or None before torch 2.10.
    exchange_api: object
    # This returns the address of a tensor's implementation, and the bits of its dispatch keys.
    identify_tensor: Callable[[Any], tuple[int, int]] | None
    # This is a tensortap.pytorch._memory.Offsets, or None if the fields were not found.
    tensor_offsets: object
    # This returns the plain tensor that holds a subclass's values, or None.
    unwrap_tensor: Callable[[Any], object]
    # An instance of this class is a context manager that turns `__torch_function__` off.
    isolation_guard: Callable[[], object]
    # A node's `register_hook` calls this to get its table of hooks and a handle.
    make_node_hook_handle: Callable[..., object]


class MindSporeNativeCallbacks(NativeCallbacks, Protocol):
    """Adds what hooks/native/mindspore looks up."""

    parameters_of: Callable[[Any], dict[str, object]]
    tracks_gradients: Callable[[], bool]
    # This hooks a leaf tensor's gradient, and returns a handle that has a `remove` method.
    watch_leaf: Callable[[Any, Hook], object]
