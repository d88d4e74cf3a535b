"""What each framework supplies: to the controller, and to the C++ recorder for its rarer cases.

The recorder calls these methods inside the user's calls, with its own interception off. An
exception in one costs a value or a record, and is reported in the manifest, unless it is the job's.
"""

from __future__ import annotations

import abc
import enum
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tensortap._core import frames, values
from tensortap._core.apis import ApiTable
from tensortap._core.graph_nodes import nodes_among
from tensortap._errors import warn

if TYPE_CHECKING:
    from tensortap._checks.kits import TensorKit, TrainingKit
    from tensortap._core.device_meter import DeviceMeter, Measurement
    from tensortap._native import Recorder


class ElementType(enum.IntEnum):
    """client/tensortap.h has the same numbers."""

    BOOL = 1
    INT8 = 2
    INT16 = 3
    INT32 = 4
    INT64 = 5
    UINT8 = 6
    UINT16 = 7
    UINT32 = 8
    UINT64 = 9
    FLOAT8_E4M3FN = 10
    FLOAT8_E5M2 = 11
    FLOAT16 = 12
    BFLOAT16 = 13
    FLOAT32 = 14
    FLOAT64 = 15
    COMPLEX32 = 16
    COMPLEX64 = 17
    COMPLEX128 = 18


class Inspection(NamedTuple):
    """A tensor or array whose own memory can't simply be read."""

    type_name: str
    dtype_name: str
    shape: tuple[int, ...]  # Used only without a source.
    requires_grad: bool | None  # None if the dump doesn't say.
    source: object  # A plain tensor with its values, or None.
    origin: tuple[int, ...] | None  # Of a shard within the whole.
    details: dict[str, object] | None  # For the "tensortap" key.


Root = tuple[object, str]  # A model, and what the paths of its modules begin with.


class NamedModule(NamedTuple):
    module: object
    path: str
    opaque_because: str | None = None  # If set, it can't be recorded.


class SideDump(Protocol):
    """Records what no hook sees, such as kernels.

    It is started after the recorder, and stopped, stepped and closed before it.
    """

    def set_on(self, is_on: bool) -> None: ...
    def set_step(self, step: int) -> None: ...
    def close(self) -> None: ...


class GraphMemory(Protocol):
    """Keeps the memory that our launches in a CUDA graph read, which the user's may not."""

    def add(self, tensor: Any) -> None: ...
    def end_capture(self) -> None: ...


class Cuda(abc.ABC):
    """What hooks/native/devices/cuda_kernel.h needs. GPUs are named by their ordinals."""

    def __init__(self, current_stream: Callable[[int], int]) -> None:
        self.current_stream = current_stream  # Gives this thread's CUstream on a GPU.
        self.wants_kernel = os.environ.get("TENSORTAP_DEVICE_PATH") != "framework"

    @abc.abstractmethod
    def current_device(self) -> int: ...

    @abc.abstractmethod
    def graph_methods(self) -> Sequence[Callable[..., object]]:
        """Return those that begin a graph's capture, end it and replay the graph."""

    @abc.abstractmethod
    def graph_memory(self) -> GraphMemory:
        """Call it just before a capture begins."""

    @abc.abstractmethod
    def is_capturing(self, device: int) -> bool:
        """Tell whether this thread's work on the GPU is going into a graph."""

    @abc.abstractmethod
    def samples(self, device: int) -> tuple[Any, ...]:
        """Make tensors on the GPU that take each of the kernel's paths, with values near 1."""

    def owns_current_stream(self, device: int) -> bool:
        """Tell whether the framework made this thread's stream, and so never destroys it."""
        return False

    def warn_of_fallback(self, device: int, reason: str) -> None:
        warn(
            f"the CUDA kernel can't be used on GPU {device}: {reason}. Its tensors are measured "
            "with the framework's operators instead, which is far slower. The kernel needs "
            "compute capability 7.0 and driver 450 or later."
        )


class Support(abc.ABC):
    framework: str  # As in the header of dump.json.
    module_prefix: str
    module_type: type
    frame_rules: Sequence[frames.Rule]
    cuda: Cuda | None = None
    models_hold_apis = False  # If so, level L1 has a use for the models too.
    device_meter: DeviceMeter
    tensor_kit: TensorKit
    training_kit: TrainingKit
    current_backward_pass: Callable[[], int]  # -1 outside one.
    at_end_of_backward_pass: Callable[[Callable[[], None]], object]

    def __init__(self) -> None:
        self.apis = ApiTable()
        self.treat_host_as_device = os.environ.get("TENSORTAP_DEVICE_PATH") == "always"

    # For the controller.

    @abc.abstractmethod
    def install(self, recorder: Recorder) -> None:
        """Tell the recorder what to intercept. It may be called again."""

    @abc.abstractmethod
    def find_new_apis(self) -> bool:
        """Add the APIs of packages imported since the last call, and say if there were any."""

    def find_apis_in(self, models: Sequence[object]) -> bool:
        """Add the APIs that these models hold, and say if any has yet to be installed."""
        return False

    def why_unsupported(self, recorder: Recorder) -> str | None:
        """Return why this step's config can't work as the framework now runs, with the remedy."""
        return None

    def side_dump(
        self, recorder: Recorder, kernels: SideDump, find_models: Callable[[], Sequence[Root]]
    ) -> SideDump:
        """`kernels` is CANN's dump."""
        return kernels

    def set_step(self, recorder: Recorder, step: int) -> None:
        recorder.set_step(step)
        self.device_meter.begin_step()

    def calls_modules_eagerly(self) -> bool:
        return True

    @abc.abstractmethod
    def rank(self) -> tuple[int, int] | None:
        """Return the rank and the world size, if this process has them."""

    @abc.abstractmethod
    def named_modules(self, model: Any) -> Iterable[NamedModule]:
        """Return the model, whose path is empty, and every module in it."""

    @classmethod
    def name_module(cls, module: object, path: str) -> str:
        return f"{cls.module_prefix}.{path}.{type(module).__name__}"

    @abc.abstractmethod
    def batch_iterator_type(self) -> type:
        """Return the class whose `__next__` fetches a data loader's batches."""

    def around_each_batch(self, before: Callable[[], object], after: Callable[[], object]) -> None:
        """Have these run whenever a data loader fetches a batch."""
        iterator: Any = self.batch_iterator_type()
        fetch = iterator.__next__

        @functools.wraps(fetch)
        def fetch_between_steps(self: object) -> object:
            before()
            batch = fetch(self)
            after()
            return batch

        iterator.__next__ = fetch_between_steps

    @abc.abstractmethod
    def watch_gradient(self, tensor: Any, hook: Callable[[Any], None]) -> Callable[[], None] | None:
        """Give `hook` each gradient of `tensor`, if it can have any, until the result is called."""

    @abc.abstractmethod
    def wait_for_device(self) -> None:
        """If an NPU is in use, wait for its work, with any that the framework has yet to launch."""

    # For the recorder.

    def describe_frame(self, frame: FrameType) -> frames.Frame:
        return frames.describe(frame, self.frame_rules)

    def name_call(self, frame: FrameType | None, function: object) -> str | None:
        return self.apis.name_call(frame, function)

    def name_receiver(self, frame: FrameType | None, receiver: Any) -> str | None:
        """Return the name of a call of this object, for Behaviour.CALLS_RECEIVER."""
        return None

    def classify(self, kind: type) -> values.Kind:
        return values.classify(kind)

    def expand(self, value: object) -> dict[str, object]:
        return values.expand(value)

    def spell(self, value: object) -> object:
        return values.spell(value)

    @abc.abstractmethod
    def spell_keyword(self, key: str, value: object) -> object:
        """Return the JSON for a value under the key `dtype` or `device`, or None for the usual."""

    @abc.abstractmethod
    def inspect(self, tensor: Any) -> Inspection: ...

    @abc.abstractmethod
    def copy_tensor(self, tensor: Any) -> object:
        """Copy a plain tensor on its device, without waiting."""

    @abc.abstractmethod
    def to_host(self, tensor: Any) -> object: ...

    def reduce_on_device(
        self, tensor: Any, origin: tuple[int, ...] | None, hook: int = 0
    ) -> Measurement:
        """Begin computing a plain tensor's statistics, without waiting, for read_back."""
        return self.device_meter.begin(tensor, origin, hook)

    def read_back(self, measurements: Sequence[Measurement]) -> tuple[bytes, ...]:
        """Wait for the measurements, and return a tt_statistics for each."""
        return self.device_meter.read_back(measurements)

    def is_jobs_error(self, error: BaseException) -> bool:
        """Tell whether an error that one of these methods raised is the user's to see."""
        return self.device_meter.devices.is_jobs_error(error)

    @abc.abstractmethod
    def works_of(self, result: object) -> tuple[object, ...]:
        """Return the asynchronous works in what a collective returned."""

    @abc.abstractmethod
    def mark_graph(self) -> int:
        """Return what tells the backward work of this thread's later calls from that of earlier."""

    @abc.abstractmethod
    def last_nodes_of(self, result: object) -> list[object]:
        """Return the autograd node of each tensor in a call's result, or None for it."""

    def hook_around_backward(
        self, result: object, mark: int, before: Callable[..., None], after: Callable[..., None]
    ) -> None:
        """Run these around each part of the backward work that `result` gained since `mark`."""
        last_nodes = self.last_nodes_of(result)  # First, since asking a view may make a node.
        for node in nodes_among(range(mark, self.mark_graph()), last_nodes):
            node.register_prehook(before)
            node.register_hook(after)

    @abc.abstractmethod
    def hook_around_body(
        self, module: Any, before: Callable[..., None], after: Callable[..., None]
    ) -> Callable[[], None]:
        """Add hooks inside the module's own, until the result is called.

        `before` takes the module, args and kwargs, and `after` the module, args and result.
        """
