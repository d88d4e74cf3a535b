"""Records weights directly, and computes what docs/reference/statistics.md says they must give."""

import re

import numpy as np

from support.paths import ROOT

# The page's own code is run, so the tests fail if the page and the product part ways.
PAGE = {}
for _code in re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/reference/statistics.md").read_text(), re.DOTALL
):
    exec(_code, PAGE)


def send_weights(debugger, pairs):
    """Sends an entry of state.json for each pair of a weight and its successor."""
    with debugger._controlling() as controller:
        recorder = controller._recorder()
    for before, after in pairs:
        members = {
            "weight": recorder.describe_weight(before),
            "new_weight": recorder.describe_weight(after),
        }
        recorder.send_state("Pair", members)


def sent_weights(rig, step=0):
    return [entry for name, entry in rig.read("state", step)["data"].items() if "Pair." in name]


def checksum_by_definition(data, shape, origin=None):
    """Takes the bytes of the elements in row-major order, and returns 16 hexadecimal digits."""
    size = len(data) // np.prod(shape, dtype=int)
    origin = origin or [0] * len(shape)
    elements = (
        ([a + b for a, b in zip(indices, origin, strict=True)], data[at * size : (at + 1) * size])
        for at, indices in enumerate(np.ndindex(*shape))
    )
    return f"{PAGE['checksum'](elements):016x}"


def sketch_by_definition(values):
    """Takes an array of finite float64 values."""
    terms, buckets = values, 0
    for axis, size in enumerate(reversed(values.shape)):
        along = (size, *[1] * axis)
        terms = terms * np.reshape([PAGE["sign"](axis, index) for index in range(size)], along)
        buckets = buckets + np.arange(size).reshape(along)
    return np.bincount(np.ravel(buckets) % 16, np.ravel(terms), 16)
