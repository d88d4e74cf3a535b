"""Samples modules' inputs, outputs and their gradients, with hooks on existing autograd nodes."""

from __future__ import annotations

import collections
import functools
import json
import os
import traceback
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tensortap._checks.monitor.micro_batches import micro_step_after
from tensortap._checks.monitor.sampler import Place, Sampler
from tensortap._checks.monitor.targets import Targets
from tensortap._checks.names import short_names, uncompiled
from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.kits import Tensor, Undo

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def call_stack() -> list[str]:
    frames = (f for f in traceback.extract_stack() if not f.filename.startswith(_PACKAGE_FOLDER))
    return [f"{frame.filename}[{frame.lineno}] {frame.name}" for frame in frames]


class _Watched(NamedTuple):
    chunk: int
    name: str
    module: Any
    is_sampled: bool


class _OpenCall(NamedTuple):
    mark: int
    edges: dict[str, Hashable]  # The keys are the names of the call's inputs.


class ModuleWatch:
    def __init__(
        self, sampler: Sampler, models: Sequence[Any], targets: Targets, micro_steps: int | None
    ) -> None:
        self._sampler = sampler
        self._adapter = sampler.adapter
        self._settings = settings = sampler.settings
        self._micro_steps = micro_steps
        self._counts: collections.Counter[tuple[str, int, str]] = collections.Counter()
        self._open_calls: dict[int, list[_OpenCall]] = collections.defaultdict(list)
        self._structure: dict[str, dict[str, object]] = collections.defaultdict(dict)
        self._wants_stacks = settings["stack_info"]
        self._watched: list[_Watched] = []
        for chunk, model in enumerate(models):
            named = self._adapter.named_modules(model)
            modules = {
                uncompiled(each.path): each.module for each in named if each.opaque_because is None
            }
            for path, name in short_names(modules, settings["squash_name"]).items():
                is_target = targets.select_module(chunk, path, name) or settings["all_xy"]
                self._watched.append(_Watched(chunk, name, modules[path], is_target))
        self._lacking_stacks = {id(each) for each in self._watched}

    def install(self) -> list[Undo]:
        kit = self._adapter.training_kit
        wants_all = self._wants_stacks or self._settings["print_struct"]
        undo: list[Undo] = []
        for each in self._watched:
            if wants_all or self._samples(each):
                hooks = [
                    kit.as_hook(functools.partial(self._hook, work, each))
                    for work in (self._before, self._after)
                ]
                undo.append(self._adapter.callbacks.hook_around_body(each.module, *hooks))
                undo.append(kit.leave_out_of_copies(each.module, hooks))
        return undo

    def passes(self) -> list[int]:
        """Return how often each tensor has been sampled in this step."""
        return list(self._counts.values())

    def end_step(self) -> None:
        self._counts.clear()
        self._open_calls.clear()
        self._wants_stacks = False
        if self._structure:
            self._sampler.send({"kind": "structure", "text": json.dumps(self._structure, indent=2)})

    def _samples(self, each: _Watched) -> bool:
        return each.is_sampled and self._settings["xy_distribution"]

    def _hook(self, work: Callable[..., None], each: _Watched, module: Any, *call: Any) -> None:
        if module.training:
            self._sampler.run(work, each, *call)

    def _before(self, each: _Watched, args: Sequence[object], kwargs: dict[str, object]) -> None:
        is_tensor = self._adapter.tensor_kit.tensor_type.__instancecheck__
        inputs = self._named(each, "input", list(filter(is_tensor, (*args, *kwargs.values()))))
        if self._wants_stacks and id(each) in self._lacking_stacks:
            self._lacking_stacks.remove(id(each))
            text = "; ".join(call_stack())
            self._sampler.send({"kind": "stack", "name": f"{each.chunk}:{each.name}", "text": text})
        self._sample_activations(each, "input", inputs)
        if self._samples(each) and not self._settings["forward_only"]:
            edges = {name: self._adapter.training_kit.edge_of(t) for name, t in inputs.items()}
            self._open_calls[id(each)].append(
                _OpenCall(self._adapter.callbacks.next_sequence_number(), edges)
            )

    def _after(self, each: _Watched, _args: object, result: object) -> None:
        values = list(result.values()) if isinstance(result, dict) else result
        outputs = self._named(
            each, "output", values if isinstance(values, (list, tuple)) else [values]
        )
        self._sample_activations(each, "output", outputs)
        if self._open_calls[id(each)]:
            self._watch_gradients(each, self._open_calls[id(each)].pop(), outputs, result)

    def _named(self, each: _Watched, side: str, values: Sequence[object]) -> dict[str, Tensor]:
        return {
            f"{each.name}.{side}" + ("" if len(values) == 1 else f"_{index}"): value
            for index, value in enumerate(values)
            if isinstance(value, self._adapter.tensor_kit.tensor_type)
        }

    def _sample_activations(self, each: _Watched, side: str, tensors: dict[str, Tensor]) -> None:
        # A forward call inside a backward pass is a recomputation.
        if self._adapter.callbacks.current_backward_pass() != -1:
            return
        if self._settings["print_struct"]:
            self._structure[f"{each.chunk}:{each.name}"][side] = {
                "config": f"tuple[{len(tensors)}]",
                **{
                    str(index): f"size={tuple(tensor.shape)}, dtype={tensor.dtype}"
                    for index, tensor in enumerate(tensors.values())
                },
            }
        if self._samples(each) and not self._settings["backward_only"]:
            for name, tensor in tensors.items():
                self._sample("actv", each.chunk, name, tensor)

    def _sample(self, kind: str, chunk: int, name: str, tensor: Tensor | None) -> None:
        micro_step = micro_step_after(self._counts[kind, chunk, name], self._micro_steps)
        self._counts[kind, chunk, name] += 1
        self._sampler.sample(Place(kind, chunk, name, kind, micro_step), tensor)

    def _watch_gradients(
        self, each: _Watched, call: _OpenCall, outputs: dict[str, Tensor], result: object
    ) -> None:
        adapter, kit = self._adapter, self._adapter.training_kit

        def hook_for(name: str) -> Callable[[Tensor], None]:
            return functools.partial(self._sampler.run, self._sample, "actv_grad", each.chunk, name)

        for name, output in outputs.items():
            adapter.watch_gradient(output, hook_for(name))
        nodes = adapter.callbacks.nodes_since(call.mark, result)
        # The call's nodes are hooked, since a hook on an input would also see its other users'
        # gradients.
        for name, edge in call.edges.items():
            if edge is None:
                continue
            total = _GradientSum(adapter, hook_for(name))
            for node in nodes:
                for position, (child, slot) in enumerate(node.next_functions):
                    if child is not None and kit.edge_to(child, slot) == edge:
                        node.register_hook(total.expect_from(position))
            for output in outputs.values():
                if kit.edge_of(output) == edge:
                    adapter.watch_gradient(output, total.expect())


class _GradientSum:
    """Adds up the gradients that one call sends to one of its inputs."""

    def __init__(self, adapter: FrameworkAdapter, deliver: Callable[[Tensor], None]) -> None:
        self._adapter = adapter
        self._deliver = deliver
        self._expected = self._arrived = 0
        self._sum: Tensor | None = None

    def expect(self) -> Callable[[Tensor | None], None]:
        self._expected += 1
        return self._add

    def expect_from(self, position: int) -> Callable[..., None]:
        add = self.expect()
        return lambda sent, _received: add(sent[position])

    def _add(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            with self._adapter.tensor_kit.unobserved():
                self._sum = gradient if self._sum is None else self._sum + gradient
        self._arrived += 1
        if self._arrived == self._expected:
            self._flush()
        # The other gradients never arrive if their outputs don't lead to the loss.
        elif self._arrived == 1:
            self._adapter.callbacks.at_end_of_backward_pass(self._flush)

    def _flush(self) -> None:
        total, self._sum, self._arrived = self._sum, None, 0
        if total is not None:
            self._deliver(total)
