"""Finds CANN, looks up each function that a kernel dump needs, and opens and closes a dump."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
from pathlib import Path
from typing import Any

from .probe import CheckError, Probe

_ACL = "libascendcl.so"
_DUMP = "libascend_dump.so"
_FUNCTIONS = (
    "aclInit",
    "aclFinalize",
    "aclmdlInitDump",
    "aclmdlSetDump",
    "aclmdlFinalizeDump",
    "aclrtSynchronizeDevice",
    "acldumpRegCallback",
    "acldumpUnregCallback",
)
_HOME_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_USUAL_HOMES = [
    f"{parent}/Ascend/{name}"
    for parent in ("~", "/usr/local")
    for name in ("cann", "ascend-toolkit/latest", "nnae/latest", "nnrt/latest")
]
SET_UP = "Source CANN's set_env.sh, and check that `npu-smi info` sees the driver."
# The test dump has no kernel, so this callback is never called.
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32)(lambda *_: 0)


class _AddressInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def check(probe: Probe) -> None:
    with probe.step("cann", f"Loading {_ACL}", SET_UP):
        libraries = _load(probe)
    if not libraries:
        return
    functions = {}
    for name in _FUNCTIONS:
        found = [getattr(library, name) for library in libraries if hasattr(library, name)]
        if found:
            functions[name] = found[0]
            probe.report(name, "ok", f"in {_file_with(found[0]).name}")
        else:
            remedy = (
                "Only level L2 needs this function. To use that level, install CANN 8.1 or later."
            )
            probe.report(name, "failed", f"In neither {_ACL} nor {_DUMP}", remedy)
    if len(functions) == len(_FUNCTIONS) and probe.uses_devices:
        _try_dump(probe, libraries[0], functions)


def _load(probe: Probe) -> list[ctypes.CDLL]:
    """Load CANN's libraries by name alone, as a trainer does."""
    try:
        libraries = [ctypes.CDLL(_ACL)]
    except OSError as error:
        if not str(error).startswith(f"{_ACL}: cannot open"):
            raise CheckError(f"{_ACL} is there but does not load: {error}") from error
        _report_unloaded(probe)
        return []
    with contextlib.suppress(OSError):
        libraries.append(ctypes.CDLL(_DUMP))
    file = _file_of(libraries[0])
    probe.report("cann", "ok", f"{_version_near(file)} at {file}")
    return libraries


def _report_unloaded(probe: Probe) -> None:
    homes = [*filter(None, map(os.environ.get, _HOME_VARIABLES)), *_USUAL_HOMES]
    for home in homes:
        file = Path(os.path.expanduser(home), "lib64", _ACL)
        if os.path.exists(file):
            script = next(filter(os.path.exists, (p / "set_env.sh" for p in file.parents)), None)
            remedy = f"Source {script}." if script else f"Add {file.parent} to LD_LIBRARY_PATH."
            detail = f"{_version_near(file)} is at {file}, where programs won't find it"
            probe.report("cann", "failed", detail, remedy)
            return
    detail = f"{_ACL} was not found. It is needed only for level L2 on NPUs"
    probe.report("cann", "absent", detail, "Install CANN, and source its set_env.sh.")


def _version_near(library: Path) -> str:
    for folder in [*library.resolve().parents][:3] + [*library.parents][:3]:
        for name in ("runtime/version.info", "share/info/runtime/version.info", "version.info"):
            with contextlib.suppress(OSError):
                text = (folder / name).read_text(errors="replace")
                keys = dict(re.findall(r"(?m)^(\w+)=(\S+)", text))
                # In releases whose version_dir is a version number, Version is only the runtime's
                # number.
                if keys.get("version_dir", "")[:1].isdigit():
                    return f"CANN {keys['version_dir']}"
                if "Version" in keys:
                    return f"CANN {keys['Version']}"
    return "CANN of unknown version"


def _loader() -> ctypes.CDLL:
    return ctypes.CDLL("libdl.so.2")


def _file_of(library: ctypes.CDLL) -> Path:
    origin = ctypes.create_string_buffer(4096)
    _loader().dlinfo(ctypes.c_void_p(library._handle), 6, origin)  # 6 is RTLD_DI_ORIGIN.
    return Path(os.fsdecode(origin.value), _ACL)


def _file_with(function: Any) -> Path:
    info = _AddressInfo()
    _loader().dladdr(function, ctypes.byref(info))
    return Path(os.fsdecode(info.file))


def _try_dump(probe: Probe, acl: ctypes.CDLL, functions: dict[str, Any]) -> None:
    def call(name: str, *arguments: object) -> None:
        remedy = f"{SET_UP} CANN's own log is under ~/ascend/log."
        with probe.step("cann-dump", name, remedy):
            code = (functions.get(name) or getattr(acl, name))(*arguments)
            if code:
                raise CheckError(f"{name} failed with {code}")

    config = probe.folder / "acl.json"
    dump = {"dump_path": str(probe.folder), "dump_list": [], "dump_op_switch": "on"}
    config.write_text(json.dumps({"dump": dump}))
    devices = ctypes.c_uint32()
    call("aclInit", None)
    call("aclrtGetDeviceCount", ctypes.byref(devices))
    call("aclrtSetDevice", 0)
    call("acldumpRegCallback", _CALLBACK, 0)
    call("aclmdlInitDump")
    call("aclmdlSetDump", os.fsencode(config))
    call("aclrtSynchronizeDevice")
    call("aclmdlFinalizeDump")
    call("aclFinalize")
    probe.report("cann-dump", "ok", f"A dump opened and closed on NPU 0 of {devices.value}")
