"""The self-contained wheel."""

from __future__ import annotations

import base64
import hashlib
import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, Sequence

from devtool import checkout, conda, package, store
from devtool.bundle import bundle
from devtool.checkout import ROOT
from devtool.conda import python_tag
from devtool.console import output_of, say

ENTRY_POINTS = ("tensortap", "tensortapd")
METADATA_SOURCES = ("LICENSE", "README.md", "pyproject.toml")
# Set by sysroot_linux-64 in environment.yml.
_PLATFORM = "manylinux_2_28"


def cached(python_versions: Sequence[str] = conda.PYTHON_VERSIONS) -> Path:
    """The wheel of the sources as they now stand, in the dev home."""
    native = package.native_files(python_versions)
    sources = checkout.python_package_files()
    sources += checkout.files_under(ROOT / name for name in METADATA_SOURCES)
    folder = store.home() / "wheels" / store.key_of(native.name, store.key_of_files(sources))
    tags = ".".join(map(python_tag, python_versions))
    file = folder / f"{distribution_name()}-{tags}-{tags}-{_platform_tag()}.whl"
    store.ensure_transient(folder, lambda _: _build(native, python_versions, file))
    return file


def publish() -> Path:
    """Leaves the wheel, and no older one, in dist/."""
    file = cached()
    dist = ROOT / "dist"
    dist.mkdir(exist_ok=True)
    for old in dist.glob("tensortap-*.whl"):
        old.unlink()
    return Path(shutil.copy(file, dist))


def distribution_name() -> str:
    return f"tensortap-{checkout.version()}"


def core_metadata() -> str:
    project = _pyproject()["project"]
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", project["name"]),
        ("Version", checkout.version()),
        ("Summary", project["description"]),
        ("License", project["license"]),
        ("Requires-Python", project["requires-python"]),
        *(("Classifier", classifier) for classifier in project["classifiers"]),
        *(("Requires-Dist", requirement) for requirement in project["dependencies"]),
        ("Description-Content-Type", "text/markdown"),
    ]
    readme = ROOT / project["readme"]
    description = readme.read_text(encoding="utf-8") if readme.exists() else ""
    return "".join(f"{name}: {value}\n" for name, value in fields) + "\n" + description


def write_dist_info(parent: Path, python_versions: Sequence[str]) -> Path:
    folder = parent / f"{distribution_name()}.dist-info"
    (folder / "licenses").mkdir(parents=True)
    shutil.copyfile(ROOT / "LICENSE", folder / "licenses/LICENSE")
    (folder / "METADATA").write_text(core_metadata(), encoding="utf-8")
    (folder / "WHEEL").write_text(
        "Wheel-Version: 1.0\nGenerator: devtool\nRoot-Is-Purelib: false\n"
        + "".join(f"Tag: {t}-{t}-{_platform_tag()}\n" for t in map(python_tag, python_versions))
    )
    scripts = _pyproject()["project"]["scripts"]
    (folder / "entry_points.txt").write_text(
        "[console_scripts]\n" + "".join(f"{name} = {scripts[name]}\n" for name in ENTRY_POINTS)
    )
    return folder


def _platform_tag() -> str:
    return f"{_PLATFORM}_{conda.architecture()}"


def _pyproject() -> Any:
    file = ROOT / "pyproject.toml"
    if sys.version_info >= (3, 11):
        import tomllib

        return tomllib.loads(file.read_text(encoding="utf-8"))
    # This interpreter can't read TOML, but one that every build needs can.
    python = conda.interpreter(conda.DEFAULT_PYTHON) / "bin/python"
    code = "import json, sys, tomllib; print(json.dumps(tomllib.load(open(sys.argv[1], 'rb'))))"
    return json.loads(output_of([python, "-I", "-c", code, file]))


def _build(native: Path, python_versions: Sequence[str], file: Path) -> None:
    say("packing the wheel")
    file.parent.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary)
        package.lay_out(native, tree / "tensortap")
        dist_info = write_dist_info(tree, python_versions)
        bundle(tree / "tensortap", dist_info / "licenses")
        _archive(tree, dist_info, file)


def _archive(tree: Path, dist_info: Path, file: Path) -> None:
    record_name = f"{dist_info.name}/RECORD"
    record = []
    with zipfile.ZipFile(file, "w") as archive:
        for path in checkout.files_under([tree]):
            name, data = str(path.relative_to(tree)), path.read_bytes()
            _add(archive, name, data, executable=bool(path.stat().st_mode & 0o100))
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{name},sha256={digest},{len(data)}\n")
        record.append(f"{record_name},,\n")
        _add(archive, record_name, "".join(record).encode(), executable=False)


def _add(archive: zipfile.ZipFile, name: str, data: bytes, *, executable: bool) -> None:
    entry = zipfile.ZipInfo(name)  # Dated 1980, so that equal contents give equal wheels.
    entry.external_attr = (0o100755 if executable else 0o100644) << 16
    archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
