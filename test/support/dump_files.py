"""Reads the files that tensortap wrote."""

import csv
import json


def read_dump(folder):
    return json.loads((folder / "dump.json").read_text())


def read_manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def gaps(folder):
    return {gap["reason"]: gap.get("count") for gap in read_manifest(folder)["missing"]}


def contents(dump):
    """Every file's bytes by its place, hidden ones too, but for the records of the runs."""
    return {
        str(path.relative_to(dump)): path.read_bytes()
        for path in dump.rglob("*")
        if path.is_file() and ".tensortap-runs" not in path.parts
    }


def differences(dump, expected):
    found = contents(dump)
    return sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))


def steps_by_rank(dump):
    """For each rank's folder name, its steps in order. Each must be whole."""
    steps = {}
    for folder in dump.glob("step*/rank*"):
        manifest = read_manifest(folder)
        assert manifest["complete"], (folder, manifest["missing"])
        steps.setdefault(folder.name, []).append(manifest["step"])
    return {rank: sorted(numbers) for rank, numbers in steps.items()}


def files_of(dump):
    """Every file's bytes by its place, with the dump's own path left out of them."""
    return {
        str(path.relative_to(dump)): path.read_bytes().replace(bytes(dump), b"")
        for path in dump.glob("step*/**/*")
        if path.is_file()
    }


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(rows, key, by="name"):
    return {row[by]: float(row[key]) for row in rows}
