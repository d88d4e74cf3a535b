"""Declares what each framework supplies to the controller and to the training checks."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from tensortap._core.apis import ApiTable
from tensortap._core.kits import TensorKit, TrainingKit
from tensortap._core.model_kit import ModelKit
from tensortap._core.pass_kit import EnvironmentKit, PassKit
from tensortap._core.shared_callbacks import SharedCallbacks
from tensortap._core.token_kit import TokenKit
from tensortap._core.update_kit import UpdateKit
from tensortap._native import Recorder

Root = tuple[object, str]  # A root is a model, and the prefix of its modules' paths.


class NamedModule(NamedTuple):
    module: object
    path: str
    opaque_because: str | None = None  # If set, this says why the module can't be recorded.


class SideDump(Protocol):
    """Records what no hook sees, such as kernels.

    A side dump is started after the recorder, and is stopped, stepped and closed before it.
    """

    def set_on(self, is_on: bool) -> None: ...
    def set_step(self, step: int) -> None: ...
    def close(self) -> None: ...


class FrameworkAdapter(abc.ABC):
    framework: str  # The header of dump.json has this name.
    module_prefix: str
    module_type: type
    can_slice_tensors = False  # Indexing a tensor gives a view, and runs no kernel.
    apis: ApiTable
    callbacks: SharedCallbacks
    environment_kit: EnvironmentKit
    model_kit: ModelKit
    pass_kit: PassKit
    tensor_kit: TensorKit
    token_kit: TokenKit | None = None
    training_kit: TrainingKit
    update_kit: UpdateKit

    @abc.abstractmethod
    def install(self, recorder: Recorder) -> None:
        """Tell the recorder what to intercept. This may be called more than once."""

    @abc.abstractmethod
    def find_new_apis(self) -> bool:
        """Add the APIs of packages imported since the last call. Return whether there were any."""

    def find_apis_in(self, models: Sequence[object]) -> bool:
        """Add the APIs that these models hold. Return whether install() must be called again."""
        return False

    def name_operators_as_apis(self, namespaces: Sequence[str]) -> bool:
        """Apply `custom_op_namespaces`. Return whether install() must be called again."""
        return False

    def why_unsupported(self, recorder: Recorder) -> str | None:
        """Return why this step's config can't work as the framework now runs, with the remedy."""
        return None

    def side_dump(
        self, recorder: Recorder, kernels: SideDump, find_models: Callable[[], Sequence[Root]]
    ) -> SideDump:
        """Return the side dump to use. `kernels` is CANN's kernel dump."""
        return kernels

    def set_step(self, recorder: Recorder, step: int) -> None:
        recorder.set_step(step)
        self.callbacks.device_meter.begin_step()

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
        """Run `before` and `after` whenever a data loader fetches a batch."""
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
        """Pass each gradient of `tensor` to `hook`.

        Return a function that removes the hook, or None if the tensor can have no gradient.
        """

    @abc.abstractmethod
    def wait_for_device(self) -> None:
        """If an NPU is in use, wait for its work, including any that has yet to be launched."""
