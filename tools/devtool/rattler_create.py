"""Makes a conda environment with py-rattler. A script, run where no conda is installed.

Arguments: RATTLER_FOLDER CACHE PREFIX CHANNEL SPEC...
"""

from __future__ import annotations

import asyncio
import importlib
import os
import subprocess
import sys
from pathlib import Path


async def create(cache: Path, prefix: Path, channel: str, specs: list[str]) -> None:
    rattler = importlib.import_module("rattler")
    print("solving", flush=True)
    records = await rattler.solve(
        [channel],
        # As conda does, read `numpy=2.4` as any 2.4.x.
        [rattler.MatchSpec(spec, strict=False) for spec in specs],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
        platforms=[os.environ["CONDA_SUBDIR"], "noarch"] if "CONDA_SUBDIR" in os.environ else None,
    )
    print(f"installing {len(records)} packages", flush=True)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def compile_bytecode(prefix: Path) -> None:
    """Other installers do this too; without it every import is slow where none may be written."""
    print("compiling Python modules", flush=True)
    for packages in {path.resolve() for path in prefix.glob("lib/python3*/site-packages")}:
        # Packages hold files that aren't meant to compile, so failures are ignored.
        command = [str(prefix / "bin/python"), "-m", "compileall", "-qq", "-j0", str(packages)]
        subprocess.run(command, check=False)


def main() -> None:
    folder, cache, prefix, channel, *specs = sys.argv[1:]
    sys.path.insert(0, folder)
    asyncio.run(create(Path(cache), Path(prefix), channel, specs))
    compile_bytecode(Path(prefix))
    # py-rattler's worker threads can crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
