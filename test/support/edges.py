"""Reads the edges of a step's records, and checks them against the records' own statistics."""

import json

from support.descriptions import sketch_of


def tensors_in(value):
    if isinstance(value, dict) and "shape" in value and "dtype" in value:
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def all_records(folder):
    """Returns the records of dump.json, calls.json and state.json together."""
    paths = [folder / f"{name}.json" for name in ("dump", "calls", "state")]
    files = [json.loads(path.read_text()) for path in paths if path.exists()]
    return {name: record for file in files for name, record in file["data"].items()}


def edge(description):
    """Spells a tensor's edge as in "Torch.neg.0.forward:0 view unwritten"."""
    own = description.get("tensortap", {})
    producers = sorted(f"{name}:{result}" for name, result in own.get("from", ()))
    return " ".join(producers + [flag for flag in ("view", "unwritten") if own.get(flag)])


def check_edges(records):
    """Checks that each tensor with an exact edge has its producer's values. Returns their count."""
    count = 0
    for name, record in records.items():
        for tensor in tensors_in(record):
            own = tensor.get("tensortap", {})
            producers = own.get("from", ())
            assert all(producer != name for producer, _ in producers), name
            if not producers or own.get("view") or any(at is None for _, at in producers):
                continue
            sources = [list(tensors_in(records[each]["output"]))[at] for each, at in producers]
            assert all(each["shape"] == tensor["shape"] for each in sources), (name, producers)
            if any(each["Max"] is None for each in (tensor, *sources)):
                continue
            count += 1
            if len(sources) == 1:
                assert own["sketch"] == sources[0]["tensortap"]["sketch"], (name, producers)
            else:
                margin = 1e-4 * sum(abs(each["Norm"]) for each in sources)
                terms = zip(sketch_of(tensor), *map(sketch_of, sources), strict=True)
                assert all(abs(total - sum(parts)) <= margin for total, *parts in terms), name
    return count


def behind(records, description):
    """Returns every name that can be reached from a tensor by following edges backwards."""
    found, pending = set(), [description]
    while pending:
        for name, _ in pending.pop().get("tensortap", {}).get("from", ()):
            if name not in found:
                found.add(name)
                pending += tensors_in(records.get(name))
    return found


def replayable(rig, step):
    """Returns the step's records without what a replay lacks, which is edges and state entries."""
    lacking = {"from", "view", "micro_batch", "begin", "end", "order"}
    records = rig.records(step)
    by_time = sorted(records, key=lambda name: records[name].get("tensortap", {}).get("begin", -1))
    return json.loads(
        json.dumps({name: records[name] for name in by_time}),
        object_hook=lambda members: {key: members[key] for key in members if key not in lacking},
    )
