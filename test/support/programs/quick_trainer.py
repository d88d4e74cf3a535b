"""A trainer that starts in milliseconds and always reports the same calls, through the C API.

    quick_trainer.py PACKAGE OPTIONS

OPTIONS is JSON; see DEFAULTS. At each place in `wait_at` it prints the place and waits for a line.
A step has nested calls, a pause, gradients, a second backward pass, statistics that come late from
a device, a record of several fragments, and tensors that are sent before and after their records.
"""

import ctypes as c
import json
import mmap
import sys

DEFAULTS = {
    "config": {},
    "steps": [0, 1, 2],
    "calls": 4,  # Each half of a step makes this many API calls.
    "elements": 8,
    "in_place": True,  # If true, some calls return their input, so two files are one.
    "text_bytes": 0,  # Each API call has a text argument of this size.
    "framework": "quick",
    "element_type": 14,  # This is TT_FLOAT32. A narrower type also works.
    "rank": None,
    "ring_bytes": 0,
    "patience_ms": 0,
    "flags": 0,
    "has_compiled_region": True,
    "wait_at": [],  # A place is "<step>:<call>", "<step>:paused" or "<step>:over".
    "tally": None,  # The trainer counts the calls that it has sent in this file.
}
API, MODULE, TEXT = 0, 1, 3
ARGUMENTS, INPUT, OUTPUT = 0, 2, 3
IS_REPEAT, WANTS_PAYLOADS = 2, 128


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


Options = structure(
    size=c.c_size_t,
    link=c.c_char_p,
    framework=c.c_char_p,
    config=c.c_char_p,
    overrides=c.c_char_p,
    ring_bytes=c.c_size_t,
    patience_ms=c.c_uint32,
    flags=c.c_uint32,
)
Tensor = structure(
    data=c.c_void_p,
    type=c.c_int,
    rank=c.c_int32,
    shape=c.POINTER(c.c_int64),
    strides=c.POINTER(c.c_int64),
    origin=c.c_void_p,
)
Labels = structure(type=c.c_uint32, dtype=c.c_uint32, flags=c.c_uint32, payload=c.c_uint64)
Call = structure(
    name=c.c_uint32,
    index=c.c_uint32,
    parent=c.c_uint32,
    parent_index=c.c_uint32,
    stack=c.c_uint32,
    is_backward=c.c_bool,
    flags=c.c_uint8,
    wanted=c.c_uint8,
    verdict=c.c_uint8,
)


class Trainer:
    def __init__(self, package, options):
        self.options = options
        self.tt = tt = c.CDLL(f"{package}/lib/libtensortap.so")
        tt.tt_values_new.restype = c.c_void_p
        tt.tt_new_payload.restype = tt.tt_add_device_tensor.restype = c.c_uint64
        tt.tt_wants_parameter_gradient.restype = c.c_uint8
        settings = Options(
            c.sizeof(Options),
            f"{package}/bin/tensortap-link".encode(),
            options["framework"].encode(),
            None,
            json.dumps(options["config"]).encode(),
            options["ring_bytes"],
            options["patience_ms"],
            options["flags"],
        )
        self.session, message = c.c_void_p(), c.create_string_buffer(4096)
        outcome = tt.tt_open(c.byref(settings), c.byref(self.session), message, c.c_size_t(4096))
        if outcome != 0:
            sys.exit(message.value.decode())
        if options["rank"] is not None:
            tt.tt_set_rank(self.session, options["rank"], 2)
        self.values = c.c_void_p(tt.tt_values_new(self.session))
        self.elements = (c.c_float * options["elements"])()
        self.tensor = Tensor(
            c.addressof(self.elements),
            options["element_type"],
            1,
            c.pointer(c.c_int64(len(self.elements))),
            c.pointer(c.c_int64(1)),
        )
        self.serial = 0
        self.tally = c.c_uint64()
        if options["tally"]:
            with open(options["tally"], "r+b") as file:
                self.tally = c.c_uint64.from_buffer(mmap.mmap(file.fileno(), 8))

    def name(self, kind, text):
        return self.tt.tt_define_name(self.session, kind, text.encode())

    def wait(self, place):
        if place in self.options["wait_at"]:
            print(place, flush=True)
            sys.stdin.readline()

    def new_tensor(self, wanted):
        """Changes the tensor, and returns a new payload id for it, or 0 if it isn't saved."""
        self.serial += 1
        self.elements[self.serial % len(self.elements)] = self.serial
        return self.tt.tt_new_payload(self.session) if wanted & WANTS_PAYLOADS else 0

    def send(self, payload):
        self.tt.tt_send_payload(self.session, c.c_uint64(payload), c.byref(self.tensor))

    def describe(self, payload, add=None):
        labels = Labels(self.name(TEXT, "Vector"), self.name(TEXT, "float32"), 0, payload)
        return (add or self.tt.tt_add_tensor)(self.values, c.byref(self.tensor), c.byref(labels))

    def section(self, section, payload, text=b"", add=None):
        self.tt.tt_values_clear(self.values)
        self.tt.tt_add_section(self.values, section)
        self.tt.tt_begin_list(self.values)
        result = self.describe(payload, add)
        if text:
            self.tt.tt_add_text(self.values, text, c.c_size_t(len(text)))
        self.tt.tt_end(self.values)
        return result

    def enter(self, call, text=b""):
        self.tt.tt_call_begin(self.session, c.byref(call))
        payload = self.new_tensor(call.wanted)
        self.send(payload)
        self.section(INPUT if call.is_backward else ARGUMENTS, payload, text)
        self.tt.tt_call_enter(self.session, c.byref(call), self.values)
        return payload

    def exit(self, call, same_payload=0, on_device=False):
        self.tt.tt_call_end(self.session, c.byref(call))
        payload = same_payload or self.new_tensor(call.wanted)
        ticket = self.section(OUTPUT, payload, add=on_device and self.tt.tt_add_device_tensor)
        self.tt.tt_call_exit(self.session, c.byref(call), self.values)
        self.tally.value += 1
        if not same_payload:
            self.send(payload)
        if on_device:
            statistics = (c.c_double * 23)()
            self.tt.tt_compute_statistics(c.byref(self.tensor), statistics)
            self.tt.tt_resolve_device_tensor(self.session, c.c_uint64(ticket), statistics, 0)

    def stack(self, line):
        frame = self.tt.tt_define_frame(self.session, b"net.py", line, b"run", b"layer(x)")
        return self.tt.tt_define_stack(self.session, frame, 0)

    def forward(self, step, half):
        calls = self.options["calls"]
        module = Call(self.name(MODULE, "Module.net.Net"), half, stack=self.stack(1))
        self.enter(module, text=b"long " * 2000)
        for index in range(half * calls, (half + 1) * calls):
            # Each step defines something new.
            name = self.name(API, f"Quick.op{step % 8}")
            call = Call(name, index, module.name, half, self.stack(2 + step % 8))
            payload = self.enter(call, text=b"x" * self.options["text_bytes"])
            self.wait(f"{step}:{index}")
            is_in_place = self.options["in_place"] and index % 4 == 0
            self.exit(call, same_payload=payload * is_in_place, on_device=index % 4 == 1)
            if index % 4 == 2:
                self.tt.tt_send_device_results(self.session)
        self.exit(module)
        self.tt.tt_send_device_results(self.session)
        return module

    def backward(self, module):
        self.tt.tt_values_clear(self.values)
        self.tt.tt_begin_list(self.values)
        self.tt.tt_add_text(self.values, b"weight", c.c_size_t(6))
        self.tt.tt_end(self.values)
        self.tt.tt_send_parameter_slots(self.session, module.name, self.values)
        for flags in (0, IS_REPEAT):
            call = Call(module.name, module.index, is_backward=True, flags=flags)
            self.enter(call)
            self.exit(call)
            payload = self.new_tensor(self.tt.tt_wants_parameter_gradient(self.session, call.name))
            self.send(payload)
            self.tt.tt_values_clear(self.values)
            self.describe(payload)
            self.tt.tt_send_parameter_gradient(self.session, call.name, 0, self.values)

    def train(self):
        steps = self.options["steps"]
        steps = range(steps) if isinstance(steps, int) else steps
        self.tt.tt_set_step(self.session, c.c_int64(steps[0]))
        for position, step in enumerate(steps, 1):
            self.tt.tt_start(self.session)
            self.forward(step, 0)
            if self.options["has_compiled_region"]:
                self.tt.tt_send_unseen(self.session, 0, b"A compiled region ran.")
            self.tt.tt_stop(self.session)
            self.wait(f"{step}:paused")
            self.tt.tt_start(self.session)
            self.backward(self.forward(step, 1))
            following = steps[position] if position < len(steps) else step + 1
            self.tt.tt_set_step(self.session, c.c_int64(following))
            self.wait(f"{step}:over")
        self.tt.tt_free(self.session)


if __name__ == "__main__":
    Trainer(sys.argv[1], DEFAULTS | json.loads(sys.argv[2])).train()
