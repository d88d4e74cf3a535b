"""Checks the descriptions of tensors that a dump's records hold."""

import base64
import math

import numpy as np
import pytest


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
