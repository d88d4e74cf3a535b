"""Names the parameters and buffers of the models, in the same way however a model is wrapped."""

from __future__ import annotations

from collections.abc import Sequence

from tensortap._core.adapter import Root
from tensortap._core.kits import Tensor
from tensortap._core.update_kit import UpdateKit


class ModelIndex:
    """Holds the models' tensors, so it must not outlive the optimizer's step."""

    def __init__(self, kit: UpdateKit, roots: Sequence[Root]) -> None:
        self._kit = kit
        # The keys are the tensors' ids. A tensor that has several names gets the first.
        self.names: dict[int, str] = {}
        self.parameters: dict[int, Tensor] = {}
        self.buffers: dict[int, Tensor] = {}
        self._aliases: dict[int, list[str]] = {}
        self._owners: dict[int, object] = {}
        for model, prefix in roots:
            self._add(model, prefix, model, ())

    def tied(self) -> list[list[str]]:
        """Return all the names of each parameter that has several in one model."""
        return [[self.names[key], *aliases] for key, aliases in self._aliases.items()]

    def _add(self, module: object, prefix: str, root: object, around: tuple[int, ...]) -> None:
        if id(module) in around:  # A module may hold a module that contains it.
            return
        parameters, buffers, children = self._kit.members_of(module)
        for name, parameter in parameters:
            key = id(parameter)
            if parameter is not None and key not in self.names:
                self.names[key] = prefix + name
                self.parameters[key], self._owners[key] = parameter, root
            elif self._owners.get(key) is root and prefix + name != self.names[key]:
                self._aliases.setdefault(key, []).append(prefix + name)
        for name, buffer in buffers:
            if buffer is not None and id(buffer) not in self.names:
                self.names[id(buffer)], self.buffers[id(buffer)] = prefix + name, buffer
        around = (*around, id(module))
        for name, child in children:
            if child is not None:
                self._add(child, f"{prefix}{name}." if name else prefix, root, around)
