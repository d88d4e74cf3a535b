"""The test //test:python_test, which runs the quick Python tests on files that Bazel has built."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from devtool import conda, package, parts, runtimes, store, testing


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--package", nargs="+", type=Path, help="the files of //:package")
    parser.add_argument("--parts", nargs="+", type=Path, help="the files of //test:parts")
    options = parser.parse_args()
    native = store.ensure_transient(
        store.home() / "builds" / store.key_of_files(options.package),
        lambda folder: package.place(options.package, conda.DEFAULT_PYTHON, folder),
    )
    prefix = runtimes.with_package("python", native, with_mindspore=True)
    tally = testing.run_pytest(prefix, parts.gather(options.parts), ["test"], ["-m", "quick"])
    print(tally)
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main())
