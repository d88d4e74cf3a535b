"""Writes small dumps in msprobe's form, for tests that need no training."""

import json

import numpy as np


def tensor(*elements, dtype="torch.float32"):
    array = np.array(elements, dtype=float)
    with np.errstate(all="ignore"):
        numbers = (array.max(), array.min(), array.mean(), np.linalg.norm(array))
    statistics = dict(zip(("Max", "Min", "Mean", "Norm"), map(float, numbers), strict=True))
    return {"type": "torch.Tensor", "dtype": dtype, "shape": [len(elements)], **statistics}


def call(inputs, *outputs):
    return {"input_args": inputs, "input_kwargs": {}, "output": list(outputs)}


def chain(names, wrong_from=None):
    """Returns records in which each call uses the last one's result. `wrong_from` is an index."""
    records, last = {}, tensor(1, 2)
    for at, name in enumerate(names):
        is_wrong = wrong_from is not None and at >= wrong_from
        result = tensor(at + 2, (at + 3) * (3 if is_wrong else 1))
        records[name], last = call([last], result), result
    return records


def write_dump(folder, records, step=0, rank=0, level="L1", **files):
    target = folder / f"step{step}" / f"rank{rank}"
    target.mkdir(parents=True)
    header = {"task": "statistics", "level": level, "framework": "pytorch"}
    for name, content in {"dump": header | {"data": records}, **files}.items():
        (target / f"{name}.json").write_text(json.dumps(content, indent=1))
    return target / "dump.json"
