"""A host at level L2 that sends kernel files through the C API, as its standard input says."""

import ctypes
import json
import struct
import sys
from pathlib import Path

import tensortap

PACKAGE = Path(tensortap.__file__).parent
# These mirror client/tensortap.h.
KERNEL_STATISTICS, KERNEL_NAME = 7, 1
BLOCK = struct.pack("<4f", 1, 2, 3, -6) * (1 << 16)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested(field, body):
    return bytes([field << 3 | 2]) + varint(len(body)) + body


def header(size):
    """Returns the header of a kernel file whose one input is `size` bytes of float32."""
    tensor = b"\x08\x01\x10\x02" + nested(3, b"\x08" + varint(size // 4)) + b"\x28" + varint(size)
    return struct.pack("<Q", len(nested(4, tensor))) + nested(4, tensor)


class Host:
    def __init__(self, config):
        self.library = ctypes.CDLL(str(PACKAGE / "lib/libtensortap.so"))
        self.library.tt_send_kernel_chunk.restype = ctypes.c_bool
        self.library.tt_next_selected_step.restype = ctypes.c_int64
        texts = [bytes(PACKAGE / "bin/tensortap-link"), b"ascend", None, config.encode()]
        options = (ctypes.c_char_p * 7)(7 * 8, *texts)  # Each field of tt_options is one word.
        self.session = ctypes.c_void_p()
        message = ctypes.create_string_buffer(1000)
        failed = self.library.tt_open(
            options, ctypes.byref(self.session), message, ctypes.c_size_t(len(message))
        )
        assert not failed, message.value

    def chunk(self, name, data, is_last):
        path = f"20260102030405/0/net/1/0/Add.{name}.1.1.1".encode()
        size, offset = ctypes.c_size_t(len(data)), ctypes.c_int64(-1)
        return self.library.tt_send_kernel_chunk(self.session, path, data, size, offset, is_last)

    def send(self, name, mebibytes, ends=True):
        pieces = [header(mebibytes * len(BLOCK)), *[BLOCK] * mebibytes]
        return all(self.chunk(name, piece, False) for piece in pieces) and self.chunk(
            name, b"", ends
        )

    def step(self, number):
        """Starts that step, and returns what a shim would ask the runtime for."""
        self.library.tt_set_step(self.session, ctypes.c_int64(number))
        self.library.tt_start(self.session)
        text = ctypes.create_string_buffer(100)
        self.library.tt_get_text_setting(
            self.session, KERNEL_NAME, ctypes.c_size_t(0), text, ctypes.c_size_t(len(text))
        )
        return {
            "statistics": self.library.tt_get_setting(self.session, KERNEL_STATISTICS),
            "layer": text.value.decode(),
            "next": self.library.tt_next_selected_step(self.session, ctypes.c_int64(number + 1)),
        }


if __name__ == "__main__":
    host = Host(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(host, method)(*arguments)), flush=True)
    host.library.tt_close(host.session)
