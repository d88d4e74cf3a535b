"""Runs the `tensortap` command, and reads its verdicts."""

import json
import subprocess


def tensortap(*words, status=None):
    result = subprocess.run(
        ["tensortap", *map(str, words)], capture_output=True, text=True, check=False, timeout=120
    )
    assert result.returncode >= 0, result.stderr
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def verdict(*words):
    """Returns the JSON report of `compare` or `nan`, and checks the exit status against it."""
    result = tensortap(*words, "--json")
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    answer = report["diverged" if words[0] == "compare" else "found"]
    assert result.returncode == {False: 0, True: 1, None: 2}[answer]
    return report


def place(report):
    first = report["first"]
    return first and (first["step"], first["rank"], first["name"])


def causes(*words):
    """Compares weights, and returns each finding's cause by its parameter."""
    report = verdict("compare", *words)
    assert report["diverged"] is not None, report["gaps"]
    return {finding["parameter"]: finding["cause"] for finding in report["findings"]}
