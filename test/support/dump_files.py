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
    """Maps each file's relative path to its bytes. Only .tensortap-runs is left out."""
    return {
        str(path.relative_to(dump)): path.read_bytes()
        for path in dump.rglob("*")
        if path.is_file() and ".tensortap-runs" not in path.parts
    }


def differences(dump, expected):
    found = contents(dump)
    return sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))


def steps_by_rank(dump):
    """Maps each rank's folder name to its steps in order, and checks that each step is whole."""
    steps = {}
    for folder in dump.glob("step*/rank*"):
        manifest = read_manifest(folder)
        assert manifest["complete"], (folder, manifest["missing"])
        steps.setdefault(folder.name, []).append(manifest["step"])
    return {rank: sorted(numbers) for rank, numbers in steps.items()}


def files_of(dump):
    """Maps the steps' files to their bytes, from which the dump's own path is removed."""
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
