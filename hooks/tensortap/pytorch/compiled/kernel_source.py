"""Reads from a C++ or Triton kernel's source how the kernel uses each of its pointers.

Inductor writes one statement on each line, in the order in which the statements run.
"""

from __future__ import annotations

import dataclasses
import re

_CPP_SIGNATURE = re.compile(r'extern "C".*?\bvoid\s+\w+\((.*?)\)\s*\{', re.DOTALL)
_TRITON_SIGNATURE = r"^def {}\((.*?)\)(?: -> \w+)?:"
_NAME = re.compile(r"[A-Za-z_]\w*")
_COMMENT = re.compile(r"(#|//).*")
_STORE = re.compile(
    r"(?:^(?P<element>\w+)\[.*?\] (?P<adds>\+?)= "
    r"|\b(?:store|(?P<atomic>atomic_\w+))(?:<.*?>)?\([&(]*(?:tl\.\w+\()?(?P<address>\w+))"
)
_ASSIGNMENT = re.compile(r"([^=(]*[^=(!<>+\s])\s*(\+?)= (.*)")
_GENERATED_OUTPUT = ("out_ptr", "in_out_ptr")
_SIZE_OR_SCRATCH = re.compile(r"ks\d+|\w*numel\w*|ws_ptr\w*|sem_ptr")


@dataclasses.dataclass
class Parameter:
    name: str
    is_read: bool = False  # The kernel reads what was in the buffer before the launch.
    last_store: int | None = None  # This is the number of the last statement that writes to it.
    # The values that the kernel stores here are computed from these parameters' earlier contents.
    sources: set[str] = dataclasses.field(default_factory=set)

    @property
    def updates_in_place(self) -> bool:
        return self.name.startswith("in_out_ptr")


def read_parameters(source: str, triton_name: str | None) -> list[Parameter] | None:
    """Return the parameters that a launch passes, or None if the kernel is of an unknown form."""
    if triton_name is None:
        signature = _CPP_SIGNATURE.search(source)
    else:
        pattern = _TRITON_SIGNATURE.format(re.escape(triton_name))
        signature = re.search(pattern, source, re.DOTALL | re.MULTILINE)
    if signature is None:
        return None
    declarations = [each for each in _COMMENT.sub("", signature[1]).split(",") if each.strip()]
    place = -1 if triton_name is None else 0
    names = [_NAME.findall(each)[place] for each in declarations if "constexpr" not in each]
    reader = _BodyReader(names)
    # A Triton kernel's helper functions may follow it.
    body = re.split(r"^@triton\.jit", source[signature.end() :], flags=re.MULTILINE)[0]
    for number, line in enumerate(body.splitlines()):
        reader.read(number, _COMMENT.sub("", line).strip())
    return list(reader.parameters.values())


class _BodyReader:
    def __init__(self, names: list[str]) -> None:
        self.parameters = {name: Parameter(name) for name in names}
        # A variable may point into a parameter's buffer.
        self._pointers = {
            name: each
            for name, each in self.parameters.items()
            if not _SIZE_OR_SCRATCH.fullmatch(name)
        }
        self._sources: dict[str, set[str]] = {}
        self._lambdas: list[str] = []

    def read(self, number: int, line: str) -> None:
        names = _NAME.findall(line)
        if store := _STORE.search(line):
            target = store["element"] or store["address"]
            if not (store["adds"] or store["atomic"]):
                names.remove(target)
            self._store(number, target, names)
        elif assignment := _ASSIGNMENT.match(line):
            self._assign(_NAME.findall(assignment[1]), bool(assignment[2]), assignment[3])
        elif line.startswith("return ") and self._lambdas:
            self._sources[self._lambdas.pop()] = self._load(names)
        elif "transpose_mxn" in line:
            # The block goes from the first buffer that is named to the last.
            buffers = [n for n in names if n in self._pointers or re.fullmatch(r"tmp\d+", n)]
            self._store(number, buffers[-1] if buffers else "", buffers[:-1])
        else:
            # This is a call of some helper, which may write to any output that it is given.
            outputs = [name for name in names if name.startswith(_GENERATED_OUTPUT)]
            others = [name for name in names if name not in outputs]
            self._load(others)
            for name in outputs:
                self._store(number, name, others)

    def _assign(self, targets: list[str], adds: bool, value: str) -> None:
        names = _NAME.findall(value)
        is_load = "load" in value or re.search(r"\w\[", value) is not None
        pointer = next((self._pointers[name] for name in names if name in self._pointers), None)
        if value.startswith("[&]"):
            self._lambdas.append(targets[-1])
        elif pointer is not None and not is_load and "tmp" not in targets[-1]:
            self._pointers.setdefault(targets[-1], pointer)
        else:
            sources = self._load(names + targets if adds else names)
            self._sources |= dict.fromkeys(targets[-1:] if "auto" in targets else targets, sources)

    def _load(self, names: list[str]) -> set[str]:
        sources: set[str] = set()
        for name in names:
            pointer = self._pointers.get(name)
            if pointer is None:
                sources |= self._sources.get(name, set())
            elif pointer.last_store is None:
                pointer.is_read = True
                sources.add(pointer.name)
            else:
                sources |= pointer.sources
        return sources

    def _store(self, number: int, target: str, names: list[str]) -> None:
        sources = self._load(names)
        if (pointer := self._pointers.get(target)) is None:
            self._sources[target] = sources
        else:
            pointer.last_store = number
            pointer.sources |= sources
