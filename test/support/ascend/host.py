"""Drives the simulated CANN runtime through one of the programs in test/ascend/hosts."""

import contextlib
import ctypes
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.ascend import install

HOSTS = ("linked", "extension", "mindspore")
TIMEOUT_SECONDS = 300
_HOST_LIBRARIES = {"extension": "libtorch_npu.so", "mindspore": "libmindspore_ascend.so.2"}


class HostError(Exception):
    """The host refused a command, or died."""


class DumpFile(NamedTuple):
    name: str
    inputs: bool  # This says whether the file holds the op's inputs.
    outputs: bool


class Launch(NamedTuple):
    outputs: list
    files: list


class Chunk(NamedTuple):
    file_name: str
    data: bytes
    is_last: int
    offset: int
    flag: int
    length: int  # This is the callback's second argument.
    thread: int


class _Child:
    """Talks to a host's process, which answers each line with a line."""

    def __init__(self, command, env, cwd):
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            env={**os.environ, **{name: str(value) for name, value in env.items()}},
            cwd=cwd,
        )

    def __call__(self, line):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(line + b"\n")
            self.process.stdin.flush()
        if not select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            self.process.kill()
            raise HostError(f"the host hangs at {line[:80]}")
        answer = self.process.stdout.readline()
        if not answer:
            raise HostError(f"the host ended with status {self.close()}: {self.stderr()}")
        return answer

    def stderr(self):
        size = os.fstat(self.errors.fileno()).st_size
        return os.pread(self.errors.fileno(), size, 0).decode(errors="replace")

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            return self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()
            self.process.stdout.close()


class Host:
    """A program that uses ACL. The methods named after ACL's calls return their codes.

    "linked" is linked to the runtime, "extension" is a linked library that is loaded locally, as
    torch_npu is, and "mindspore" uses dlsym, has its own acldumpRegCallback and calls step hooks.
    """

    def __init__(self, kind="linked", *, env=None, prefix=(), cann=None, cwd=None):
        folder = Path(cann or install.cann(), "lib64")
        command = [folder / "linked_host"]
        if kind != "linked":
            command = [folder / "host_loader", folder / _HOST_LIBRARIES[kind]]
        self._send = _Child([*prefix, *command], env or {}, cwd)

    @classmethod
    def in_process(cls, kind="extension", cann=None):
        """Loads the host into this process, which can never unload it."""
        path = Path(cann or install.cann(), "lib64", _HOST_LIBRARIES[kind])
        host = cls.__new__(cls)
        host._send = ctypes.CDLL(str(path), os.RTLD_LOCAL).HostCommand
        host._send.restype = ctypes.c_char_p
        return host

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Makes the host return from main with no further ACL call, and returns its status."""
        return self._send.close()

    def kill(self):
        self._send.process.kill()

    @property
    def pid(self):
        return self._command("pid")

    @property
    def stderr(self):
        return self._send.stderr()

    @property
    def returncode(self):
        return self._send.process.poll()

    def start(self, device=0, config=None):
        assert (self.init(config), self.set_device(device)) == (0, 0)

    def init(self, config=None):
        return self._command("init", config)

    def finalize(self):
        return self._command("finalize")

    def init_dump(self):
        return self._command("init_dump")

    def set_dump(self, config):
        return self._command("set_dump", config)

    def finalize_dump(self):
        return self._command("finalize_dump")

    def set_device(self, device):
        return self._command("set_device", device)

    def synchronize(self):
        return self._command("synchronize")

    @contextlib.contextmanager
    def window(self, config):
        """Makes the host open a dump of its own, and close that dump after the block."""
        assert (self.init_dump(), self.set_dump(config)) == (0, 0)
        yield
        assert (self.synchronize(), self.finalize_dump()) == (0, 0)

    def register_callback(self, result=0, *, finalizes=False):
        """Registers the host's own callback, which keeps what it gets for `chunks`."""
        return self._command("register_callback", result, int(finalizes))

    def unregister_callback(self):
        self._command("unregister_callback")

    def chunks(self):
        """Returns the chunks that the host's callback has received since the last call."""
        return [
            Chunk(os.fsdecode(bytes.fromhex(name)), bytes.fromhex(data), *numbers)
            for name, data, *numbers in self._command("chunks")
        ]

    def last_chunk_byte(self):
        """Returns the first byte that a callback would now read if it had kept its chunk."""
        return self._command("last_chunk_byte")

    def launch(self, op):
        return _launch_of(op, self._request("launch", op.request()))

    def load_model(self, model="net"):
        """Loads a model. It can only ever be dumped if some dump is armed at this moment."""
        self._request("load_model", {"model": model})

    def run_model(self, ops, model="net"):
        """Runs `ops` as one iteration of a graph, after loading the model if necessary."""
        answer = self._request("run_model", {"model": model, "ops": [op.request() for op in ops]})
        return list(map(_launch_of, ops, answer["results"]))

    def begin_step(self, names, device=0, *, kernel_by_kernel=False):
        """Like `end_step`, returns whether the MindSpore-like host had a hook to call."""
        return bool(self._command("begin_step", device, int(kernel_by_kernel), *names))

    def end_step(self):
        return bool(self._command("end_step"))

    def step(self, ops, device=0, *, kernel_by_kernel=False, model="net"):
        self.begin_step([op.name for op in ops], device, kernel_by_kernel=kernel_by_kernel)
        launches = self.run_model(ops, model)
        self.synchronize()
        self.end_step()
        return launches

    def call(self, library, function, *arguments, returns=ctypes.c_int64):
        """Calls a C function of integers, pointers and strings. "" is the global scope."""
        words = [f"i{int(a or 0)}" if isinstance(a, int | None) else f"s{a}" for a in arguments]
        return returns(self._command("call", library, function, *words)).value

    def configure(self, **settings):
        """Changes the runtime's behaviour. docs/internals/simulator.md lists the settings."""
        self._request("configure", settings)

    def drain(self):
        """Returns once every queued chunk, held or not, is delivered."""
        self._request("drain", {})

    def report(self):
        """Returns the calls and configs that the runtime received, and counts of its chunks."""
        return self._request("report", {})

    def _request(self, name, argument):
        return self._command("request", name, json.dumps(argument, default=int))

    def _command(self, *words):
        line = "\t".join(str(word) for word in words if word is not None)
        answer = json.loads(self._send(os.fsencode(line)))
        if isinstance(answer, dict) and "error" in answer:
            raise HostError(f"{line[:40]!r}: {answer['error']}")
        return answer


def write_config(path, dump_path, **keys):
    """Writes an acl.json that dumps everything. `keys` replace its keys, and None removes one."""
    dump = {"dump_path": str(dump_path), "dump_mode": "all", "dump_op_switch": "on", **keys}
    dump = {key: value for key, value in dump.items() if value is not None}
    Path(path).write_text(json.dumps({"dump": dump}))
    return path


def write_kernel_files(folder, ops, config=None, **settings):
    """Runs `ops` as a model, and returns the files that the runtime wrote under `folder`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with Host() as host, tempfile.NamedTemporaryFile() as file:
        host.configure(**settings)
        host.start()
        with host.window(write_config(file.name, folder, **(config or {}))):
            launches = host.run_model(ops)
    return [Path(file.name) for launch in launches for file in launch.files]


def write_kernel_file(folder, op, config=None, **settings):
    (path,) = write_kernel_files(folder, [op], config, **settings)
    return path


def _launch_of(op, answer):
    outputs = [tensor.array for tensor in op.outputs]
    if op.kernel:
        elements = np.frombuffer(bytearray.fromhex(answer["elements"]), outputs[0].dtype)
        outputs = [elements.reshape(answer["shape"])]
    return Launch(outputs, [DumpFile(*file) for file in answer["files"]])
