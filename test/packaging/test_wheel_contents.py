"""What the wheel holds, read from its files without running them."""

import base64
import csv
import email
import hashlib
import platform
import re
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from devtool import checkout

# One process at a time writes dist/.
pytestmark = [pytest.mark.release, pytest.mark.xdist_group("dist")]

EXTENSIONS = [
    f"_native.cpython-{version}-{platform.machine()}-linux-gnu.so"
    for version in (310, 311, 312, 313, 314)
]
IN_TRAINER = [*EXTENSIONS, *(f"lib/libtensortap{part}.so" for part in ("", "_ascend", "_preload"))]
HEADERS = ["include/tensortap.h", "include/tensortap_ascend.h"]
PROGRAMS = ["bin/tensortap", "bin/tensortapd", "bin/tensortap-link"]
GLIBC = re.compile(r"(lib(c|dl|m|pthread|resolv|rt)|ld-linux.*)\.so\.\d")


class Elf:
    """What the dynamic loader sees of a file."""

    def __init__(self, path):
        with path.open("rb") as stream:
            elf = ELFFile(stream)
            tags = list(elf.get_section_by_name(".dynamic").iter_tags())
            self.needed = {tag.needed for tag in tags if hasattr(tag, "needed")}
            self.rpaths = [tag.rpath for tag in tags if hasattr(tag, "rpath")]
            self.runpaths = [tag.runpath for tag in tags if hasattr(tag, "runpath")]
            self.sections = {section.name for section in elf.iter_sections()}
            self.versions_needed = {
                version.name
                for section in elf.iter_sections("SHT_GNU_verneed")
                for _, versions in section.iter_versions()
                for version in versions
            }


def exported_symbols(path):
    with path.open("rb") as stream:
        return {
            symbol.name
            for symbol in ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()
            if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["bind"] != "STB_LOCAL"
        }


@pytest.fixture(scope="module")
def package(wheel_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel_file) as archive:
        archive.extractall(folder)
    return folder / "tensortap"


@pytest.fixture(scope="module")
def dist_info(package):
    return package.parent / f"tensortap-{checkout.version()}.dist-info"


@pytest.fixture(scope="module")
def binaries(package):
    files = [path for path in package.rglob("*") if path.is_file()]
    return {
        str(path.relative_to(package)): Elf(path)
        for path in files
        if path.read_bytes().startswith(b"\x7fELF")
    }


def test_dist_holds_one_wheel_under_60_mb(wheel_file):
    assert list((checkout.ROOT / "dist").glob("*.whl")) == [wheel_file]
    assert wheel_file.name.endswith(f"-manylinux_2_28_{platform.machine()}.whl")
    assert wheel_file.stat().st_size < 60e6


def test_package_has_its_programs_header_and_types(package):
    for name in [*IN_TRAINER, *PROGRAMS, *HEADERS, "py.typed", "_native.pyi"]:
        assert (package / name).is_file(), name


def test_record_describes_every_file(package, dist_info):
    rows = list(csv.reader((dist_info / "RECORD").read_text().splitlines()))
    tree = package.parent
    assert {tree / row[0] for row in rows} == {path for path in tree.rglob("*") if path.is_file()}
    for name, digest, size in rows[:-1]:
        data = (tree / name).read_bytes()
        expected = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        assert (digest, int(size)) == (f"sha256={expected}", len(data))


def test_no_framework_is_required(dist_info):
    metadata = email.message_from_string((dist_info / "METADATA").read_text())
    assert metadata["Version"] == checkout.version()
    assert not [name for name in metadata.get_all("Requires-Dist", []) if "torch" in name]


def test_bundled_libraries_come_with_their_licences(dist_info):
    licenses = dist_info / "licenses"
    listed = {line.split()[0] for line in (licenses / "BUNDLED.txt").read_text().splitlines()}
    assert {"libgrpc", "libprotobuf", "libabseil", "libstdcxx", "openssl", "libhwy"} <= listed
    for name in listed:
        assert any(text.stat().st_size for text in (licenses / name).iterdir()), name
    assert (licenses / "LICENSE").read_bytes() == (checkout.ROOT / "LICENSE").read_bytes()


def test_binaries_are_stripped(binaries):
    assert not [name for name, elf in binaries.items() if elf.sections & {".symtab", ".debug_info"}]


def test_no_symbol_needs_a_glibc_beyond_2_28(binaries):
    for name, elf in binaries.items():
        for version in elf.versions_needed:
            if version.startswith("GLIBC_"):
                assert re.fullmatch(r"GLIBC_2\.(1?\d|2[0-8])(\.\d+)?", version), name
    assert any(version.startswith("GLIBC_") for version in binaries[PROGRAMS[0]].versions_needed)


def test_programs_find_every_library_inside_the_package(binaries):
    for name, elf in binaries.items():
        if name not in IN_TRAINER:
            assert elf.rpaths == ["$ORIGIN/../lib" if name in PROGRAMS else "$ORIGIN"], name
            assert not elf.runpaths, name
            assert all(GLIBC.fullmatch(x) or f"lib/{x}" in binaries for x in elf.needed), name


@pytest.mark.parametrize("name", IN_TRAINER)
def test_library_in_the_trainer_needs_only_glibc(binaries, name):
    elf = binaries[name]
    assert "libc.so.6" in elf.needed
    assert not [library for library in elf.needed if not GLIBC.fullmatch(library)]
    assert not elf.rpaths + elf.runpaths


@pytest.mark.parametrize("name", EXTENSIONS)
def test_extension_exports_only_its_entry_point(package, name):
    assert exported_symbols(package / name) == {"PyInit__native"}


def test_c_library_exports_exactly_what_its_header_declares(package):
    header = (package / "include/tensortap.h").read_text()
    declared = set(re.findall(r"\b(tt_\w+)\(", header))
    assert "tt_open" in declared
    assert exported_symbols(package / "lib/libtensortap.so") == declared


def test_ascend_library_exports_its_header_and_mindspores_hooks(package):
    header = (package / "include/tensortap_ascend.h").read_text()
    declared = set(re.findall(r"\b(tt_\w+)\(", header))
    exported = exported_symbols(package / "lib/libtensortap_ascend.so")
    assert "tt_ascend_open" in declared
    assert {name for name in exported if not name.startswith("tt_ascend_internal_")} == {
        *declared,
        "MS_DbgOnStepBegin",
        "MS_DbgOnStepEnd",
    }


def test_the_simulated_runtime_is_not_shipped(binaries):
    assert not [name for name in binaries if re.search("libascend|libmindspore", name)]
