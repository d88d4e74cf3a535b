"""Starts train.py, and asks it for runs."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from support.paths import import_path
from support.recipes.recipe import Recipe


@contextlib.contextmanager
def trainer(root: Path, *packages: Path) -> Iterator[Callable[..., Path]]:
    """Yields a function that takes the fields of a Recipe, and returns the dump of that run."""
    with subprocess.Popen(
        [sys.executable, "-m", "support.recipes.train"],
        env=os.environ | import_path(*packages),
        cwd=root,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        numbers = itertools.count()

        @functools.cache
        def record(recipe: Recipe) -> Path:
            folder = root / f"run{next(numbers)}"
            print(json.dumps([str(folder), dataclasses.asdict(recipe)]), file=job.stdin, flush=True)
            answer = next(line for line in job.stdout if line in ("recorded\n", "failed\n"))
            assert answer == "recorded\n", f"Training failed for {recipe}."
            return folder

        yield lambda *changes, **fields: record(Recipe(" ".join(changes).strip(), **fields))
