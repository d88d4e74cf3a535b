"""The graph class of torch_npu/csrc/npu/Graph.cpp."""
# ruff: noqa: N999

import ctypes

from torch_npu._device import device


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_WITH_ARGUMENTS_AND_KEYWORDS = 3
_definitions = []
_api = ctypes.PyDLL(None)
_api.PyCFunction_NewEx.restype = _api.PyInstanceMethod_New.restype = ctypes.py_object


def _as_pybind_method(function):
    """Put the function behind a C function in an instancemethod, as pybind11 does."""
    call = ctypes.cast(_api.PyObject_Call, ctypes.c_void_p)
    name = function.__name__.encode()
    _definitions.append(_MethodDefinition(name, call, _WITH_ARGUMENTS_AND_KEYWORDS, None))
    builtin = _api.PyCFunction_NewEx(
        ctypes.byref(_definitions[-1]), ctypes.py_object(function), None
    )
    return _api.PyInstanceMethod_New(ctypes.py_object(builtin))


class _NPUGraph:
    """A capture runs nothing. See torch_npu/csrc/core/npu/NPUGraph.cpp."""

    @_as_pybind_method
    def capture_begin(self, pool=None, capture_error_mode="global"):
        device.drain_queue()
        self._work = device.capture = []

    @_as_pybind_method
    def capture_end(self):
        device.capture = None

    @_as_pybind_method
    def replay(self):
        if device.enqueue("graph"):
            for work in self._work:
                work()
