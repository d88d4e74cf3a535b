"""Makes a debugger in a scratch folder, and reads back what it wrote, for any framework."""

import base64
import json
import math
import time

import numpy as np
import pytest

_TOP_LEVEL_KEYS = {
    "task",
    "level",
    "step",
    "rank",
    "async_dump",
    "enable_dataloader",
    "dump_path",
    "dump_enable",
}


class BaseRig:
    def __init__(self, folder):
        self.folder = folder
        self.dump_path = folder / "dump"

    def config(self, **settings):
        """Writes config.json, with each setting at its proper depth, and returns its path."""
        config = {"task": "statistics", "level": "mix", "dump_path": str(self.dump_path)}
        config |= {key: value for key, value in settings.items() if key in _TOP_LEVEL_KEYS}
        config[config["task"]] = {k: v for k, v in settings.items() if k not in _TOP_LEVEL_KEYS}
        path = self.folder / "config.json"
        path.write_text(json.dumps(config))
        return path

    def rank_folder(self, step=0, rank=""):
        return self.dump_path / f"step{step}" / f"rank{rank}"

    def read(self, name, step=0, rank=""):
        return json.loads((self.rank_folder(step, rank) / f"{name}.json").read_text())

    def records(self, step=0, rank=""):
        return self.read("dump", step, rank)["data"]

    def unseen(self, step=0, rank=""):
        return [entry["what"] for entry in self.read("manifest", step, rank)["unseen"]]

    def folders(self):
        return sorted(str(path.relative_to(self.dump_path)) for path in self.dump_path.glob("s*/*"))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def said(capfd, *phrases):
    """Waits for a line with all the phrases on standard error, where the link also writes."""
    heard = []

    def was_said():
        heard.append(capfd.readouterr().err)
        return any(all(p in line for p in phrases) for line in "".join(heard).splitlines())

    try:
        eventually(was_said, 10)
    except AssertionError:
        pytest.fail(f"{phrases} is not in: {''.join(heard)}")


def sketch_of(description):
    """Decodes a sketch as docs/reference/format.md says."""
    raw = base64.b64decode("AA" + description["tensortap"]["sketch"])
    exponent = int.from_bytes(raw[:3], "big") - 2048
    buckets = [int.from_bytes(raw[at : at + 3], "big", signed=True) for at in range(3, 51, 3)]
    return np.ldexp(np.array(buckets, dtype=float), exponent)


def assert_same(host, device, where=""):
    if isinstance(host, dict) and "Max" in host:
        if host["Max"] is not None:
            finite = [abs(host[key]) for key in ("Max", "Min") if math.isfinite(host[key])]
            margin = 1e-5 * max(finite, default=0)
            rounded = ["Max", "Min"] if "complex" in host["dtype"] else []
            for key in (key for key in ("Mean", "Norm", *rounded) if host[key] is not None):
                expected = pytest.approx(host.pop(key), 1e-5, margin, nan_ok=True)
                assert device.pop(key) == expected, where
            for key in ("Max", "Min"):
                if host.get(key) == 0 == device.get(key):  # Either zero may be the extreme.
                    del host[key], device[key]
            sketches = [sketch_of(each) for each in (device, host)]
            assert np.allclose(*sketches, 0, 1e-5 * np.abs(sketches).max() + margin), where
            del host["tensortap"]["sketch"], device["tensortap"]["sketch"]
        assert repr(device) == repr(host), where
    elif isinstance(host, dict):
        assert list(device) == list(host), where
        for key in host:
            assert_same(host[key], device[key], f"{where} {key}")
    elif isinstance(host, list):
        for pair in zip(host, device, strict=True):
            assert_same(*pair, where)
    else:
        assert device == host, where
