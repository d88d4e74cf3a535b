"""Finds the launches in the Python module that Inductor generated, and the buffers of each.

A launch is a call of a generated kernel, or of a library function such as `mm`.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tensortap.pytorch.compiled import kernel_source
from tensortap.pytorch.compiled.buffers import Buffers, Value
from tensortap.pytorch.compiled.kernel_source import Parameter
from tensortap.pytorch.compiled.sizes import element_count

_LIBRARY = re.compile(
    r"(?:extern_kernels\.|torch\.ops\.|(?=(?:aten|inductor_ops|_quantized)\.))(.+)"
)
_ALLOCATES = re.compile(r"(.*\.)?(_?alloc_from_pool|(new_)?empty\w*)(\.\w+)?")
_VIEWS = ("reinterpret_tensor", "as_strided")
_MOVES_NO_VALUES = re.compile(r"streams\..*|.*\.(set_|resize_\w*|record_stream|_assert\w*)(\..*)?")


@dataclasses.dataclass
class Slot:
    """Holds an expression in the program, and the value that the expression has at a launch."""

    expression: ast.expr
    value: Value


@dataclasses.dataclass(eq=False)
class Launch:
    name: str
    statement: ast.stmt
    is_library_call: bool
    arguments: list[ast.expr] = dataclasses.field(default_factory=list)
    keywords: dict[str, ast.expr] = dataclasses.field(default_factory=dict)
    # These are the buffers among the arguments and keywords that hold values, and not garbage.
    inputs: list[Slot] = dataclasses.field(default_factory=list)
    outputs: list[Slot] = dataclasses.field(default_factory=list)
    # The outputs can be read after this statement. It is None if they never can.
    ends_at: ast.stmt | None = None


class LaunchFinder:
    def __init__(self, source: str, namespace: Mapping[str, object]) -> None:
        self.launches: list[Launch] = []
        self.buffers = Buffers()
        self.functions: list[ast.FunctionDef] = []
        self.results: list[Value | None] = []
        self._lines = source.split("\n")
        self._namespace = namespace
        self._kernels: dict[str, list[Parameter] | None] = {}
        self._makers: dict[str, Launch] = {}  # The keys name the results of library calls.
        self._awaited: dict[Value, Launch] = {}
        for statement in ast.parse(source).body:
            self._read_definition(statement)

    def _read_definition(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(ast.Name(maker), kind), args)):
                if maker == "async_compile":
                    self._kernels[name] = _parameters_of(kind, args)
            case ast.ClassDef(body=members):
                for member in members:
                    self._read_definition(member)
            # The newest versions of torch define a Triton kernel in the program itself.
            case ast.FunctionDef(name, decorator_list=[*_, last]) if "triton" in ast.unparse(last):
                source = "\n".join(self._lines[statement.lineno - 1 : statement.end_lineno])
                self._kernels[name] = kernel_source.read_parameters(source, name)
            case ast.FunctionDef(name, body=body) if not name.startswith(("benchmark", "get_args")):
                count = len(self.launches)
                for each in statements_in(body):
                    self._read(each, is_entry=name == "call")
                if len(self.launches) > count:
                    self.functions.append(statement)

    def _read(self, statement: ast.stmt, is_entry: bool) -> None:
        match statement:
            case ast.Return(ast.Tuple(results)) if is_entry:
                self.results = [self._value_of(each) for each in results]
            case ast.Expr(ast.Call() as call):
                self._read_call(statement, call, None)
            case ast.Assign([ast.Name(name)], value) if (base := _buffer_in(value)) is not None:
                self._read_alias(statement, name, base, value)
            case ast.Assign([ast.Name(name)], ast.Call() as call):
                self._read_call(statement, call, name)
            case ast.Assign([ast.Name(name)], ast.Subscript() as item):
                self._read_item(name, item)

    def _read_alias(self, statement: ast.stmt, name: str, base: str, value: ast.expr) -> None:
        count = element_count(value.args[1]) if isinstance(value, ast.Call) else None
        line = self._lines[statement.lineno - 1]
        if line.endswith("# reuse"):
            self.buffers.reuse(name, base, count)
        else:
            self.buffers.view(name, base, count, is_part=line.endswith("# alias"))

    def _read_item(self, name: str, item: ast.Subscript) -> None:
        """Make `buf1 = buf0[0]` an output of the call that made `buf0`, in place of the tuple.

        The items that the program never takes may be garbage.
        """
        whole = ast.unparse(item).partition("[")[0]
        if (launch := self._makers.get(whole)) is None:
            return
        launch.outputs = [each for each in launch.outputs if ast.unparse(each.expression) != whole]
        value = self.buffers.write(name, [each.value for each in launch.inputs])
        value.item = element_count(item.slice)
        # A collective's record ends at its wait, by when the program may have deleted the tuple.
        if launch.ends_at is None:
            self._awaited[value] = launch
        launch.outputs.append(Slot(item, value))

    def _read_call(self, statement: ast.stmt, call: ast.Call, result: str | None) -> None:
        callee = ast.unparse(call.func)
        owner, _, method = callee.partition(".")
        # A kernel that is defined in some other way is recorded too, without its source's help.
        if owner in self._kernels or method == "run":
            self._read_kernel(statement, call, owner)
        elif result is not None and _ALLOCATES.fullmatch(callee):
            self._read_allocation(call, result)
        elif method == "copy_":
            self._read_copy(statement, call, owner)
        elif method == "zero_":
            self.buffers.write(owner, [])
        elif (library := _LIBRARY.fullmatch(callee)) and not _MOVES_NO_VALUES.fullmatch(library[1]):
            name = ".".join(library[1].split(".")[:2])
            if name.endswith(".wait_tensor"):
                self._read_wait(statement, call, name, result)
            else:
                self._read_library_call(statement, call, name, result)

    def _read_allocation(self, call: ast.Call, name: str) -> None:
        shape = next((each for each in call.args if isinstance(each, (ast.Tuple, ast.List))), None)
        dtype = re.search(r"torch\.(\w+)[,)]", ast.unparse(call))
        count = None if shape is None else element_count(shape)
        self.buffers.allocate(name, count, dtype[1] if dtype else None)

    def _read_kernel(self, statement: ast.stmt, call: ast.Call, name: str) -> None:
        launch = self._add(name, statement, is_library_call=False)
        uses = list(self._uses_of(call, self._kernels.get(name)))
        read = {}
        for parameter, expression, buffer in uses:
            value = self.buffers.read(buffer, parameter.updates_in_place)
            if parameter.is_read and value is not None:
                read[parameter.name] = value
                launch.inputs.append(Slot(expression, value))
        launch.arguments = [each.expression for each in launch.inputs]
        written = [use for use in uses if use[0].last_store is not None]
        for parameter, expression, buffer in sorted(
            written, key=lambda use: use[0].last_store or 0
        ):
            sources = [value for key, value in read.items() if key in parameter.sources]
            # A store to a buffer that holds values may replace only some of them.
            if (old := self.buffers.read(buffer)) and not old.is_input and old not in sources:
                sources.append(old)
            launch.outputs.append(Slot(expression, self.buffers.write(buffer, sources)))

    def _uses_of(
        self, call: ast.Call, parameters: list[Parameter] | None
    ) -> Iterator[tuple[Parameter, ast.expr, str]]:
        """Yield each buffer that a kernel is given, with its parameter and its expression."""
        by_name = {each.name: each for each in parameters or ()}
        known = [*by_name.values(), *[None] * len(call.args)]
        given = [
            *zip(known, call.args, strict=False),
            *((by_name[each.arg], each.value) for each in call.keywords if each.arg in by_name),
        ]
        for parameter, argument in given:
            expression = _without_pointer(argument)
            buffer = _buffer_in(expression)
            if buffer is None or not _may_be_buffer(buffer) or (parameters and not parameter):
                continue
            is_fresh = self.buffers.read(buffer) is None
            if parameter is not None and (parameter.last_store is not None or not is_fresh):
                yield parameter, expression, buffer
            elif parameter is None or not parameter.name.startswith("in_ptr"):
                # The source doesn't show this use, but a fresh buffer is there to be filled.
                end = len(self._lines) if is_fresh else None
                yield Parameter(buffer, not is_fresh, end, set(by_name)), expression, buffer

    def _read_library_call(
        self, statement: ast.stmt, call: ast.Call, name: str, result: str | None
    ) -> None:
        schema = getattr(self._evaluate(call.func), "_schema", None)
        if result is not None and _returns_view(schema) and (base := _buffer_in(call.args[0])):
            self.buffers.view(result, base, None, is_part=False)
            return
        launch = self._add(name, statement, is_library_call=True)
        launch.arguments = call.args
        launch.keywords = {each.arg: each.value for each in call.keywords if each.arg}
        written = list(_written_by(launch, schema))
        if "out" in launch.keywords:
            written = [launch.keywords.pop("out")]
        for expression, buffer in _buffers_in([*launch.arguments, *launch.keywords.values()]):
            if (value := self.buffers.read(buffer)) is not None:
                launch.inputs.append(Slot(expression, value))
        results = list(_buffers_in(written))
        if result is not None:
            self._makers[result] = launch
            self.buffers.allocate(result, None, None)
            results.append((ast.Name(result, ast.Load()), result))
        sources = [each.value for each in launch.inputs]
        launch.outputs = [Slot(each, self.buffers.write(key, sources)) for each, key in results]
        if "c10d_functional" in name or name.startswith("_dtensor."):
            launch.ends_at = None
            self._awaited |= dict.fromkeys((each.value for each in launch.outputs), launch)

    def _read_wait(
        self, statement: ast.stmt, call: ast.Call, name: str, result: str | None
    ) -> None:
        """End a collective's record here, since only now can its result be read."""
        buffer = _buffer_in(call.args[0])
        if buffer is None or (value := self.buffers.read(buffer)) is None:
            return
        if result is not None:
            self.buffers.view(result, buffer, None, is_part=False)
        launch = self._awaited.pop(value, None)
        if launch is None or len(launch.outputs) > 1:
            # Each of a collective's several results has its own wait, and so its own record.
            launch = self._add(name, statement, is_library_call=True)
        launch.outputs, launch.ends_at = [Slot(call.args[0], value)], statement

    def _read_copy(self, statement: ast.stmt, call: ast.Call, target: str) -> None:
        launch = self._add("copy_", statement, is_library_call=True)
        launch.arguments = call.args[:1]
        if (source := self._value_of(call.args[0])) is not None:
            launch.inputs = [Slot(call.args[0], source)]
        value = self.buffers.write(target, [source] if source else [])
        # A copy that doesn't block may still be on its way to the host.
        if not any(ast.unparse(each) == "True" for each in call.args[1:]):
            launch.outputs = [Slot(ast.Name(target, ast.Load()), value)]

    def _add(self, name: str, statement: ast.stmt, is_library_call: bool) -> Launch:
        self.launches.append(Launch(name, statement, is_library_call, ends_at=statement))
        return self.launches[-1]

    def _value_of(self, expression: ast.expr) -> Value | None:
        buffer = _buffer_in(expression)
        return None if buffer is None else self.buffers.read(buffer)

    def _evaluate(self, dotted_name: ast.expr) -> object:
        first, *rest = ast.unparse(dotted_name).split(".")
        return functools.reduce(
            lambda owner, name: getattr(owner, name, None), rest, self._namespace.get(first)
        )


def statements_in(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        yield from statements_in(getattr(statement, "body", []) + getattr(statement, "orelse", []))


def _parameters_of(kind: str, arguments: list[ast.expr]) -> list[Parameter] | None:
    texts = [a.value for a in arguments if isinstance(a, ast.Constant) and isinstance(a.value, str)]
    if kind in {"cpp", "cpp_pybinding"} and texts:
        return kernel_source.read_parameters(texts[-1], None)
    if kind == "triton" and texts[1:]:
        return kernel_source.read_parameters(texts[1], texts[0])
    return None


def _buffer_in(expression: ast.expr) -> str | None:
    """Return the variable that the expression is, or that it is a view of."""
    match expression:
        case ast.Name(name):
            return name
        case ast.Call(ast.Name(function), [base, _, *_]) if function in _VIEWS:
            return _buffer_in(base)
    return None


def _buffers_in(expressions: list[ast.expr]) -> Iterator[tuple[ast.expr, str]]:
    for expression in expressions:
        if isinstance(expression, (ast.List, ast.Tuple)):
            yield from _buffers_in(expression.elts)
        elif (buffer := _buffer_in(expression)) is not None and _may_be_buffer(buffer):
            yield expression, buffer


def _may_be_buffer(name: str) -> bool:
    """Rule out sizes, streams and scratch memory."""
    pattern = r"(p?s|u|zuf)\d+|inf|nan|.*numel(_\d+)?|(raw_)?stream\d*|(workspace|semaphores)_.*"
    return re.fullmatch(pattern, name) is None


def _without_pointer(argument: ast.expr) -> ast.expr:
    match argument:
        case ast.Call(ast.Name("c_void_p"), [ast.Call(ast.Attribute(tensor, "data_ptr"))]):
            return tensor
    return argument


def _returns_view(schema: Any) -> bool:
    alias = schema.returns[0].alias_info if schema is not None and schema.returns else None
    return alias is not None and not alias.is_write


def _written_by(launch: Launch, schema: Any) -> Iterator[ast.expr]:
    if schema is None:
        yield from launch.arguments[:1] if launch.name.endswith("_") else []
        return
    names = (each.name for each in schema.arguments)
    given = dict(zip(names, launch.arguments, strict=False)) | launch.keywords
    for each in schema.arguments:
        if each.alias_info is not None and each.alias_info.is_write and each.name in given:
            yield given[each.name]
