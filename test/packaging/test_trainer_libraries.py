"""The installed libraries that a trainer loads need nothing but glibc."""

import re

import pytest
from elftools.elf.elffile import ELFFile

from support.paths import PACKAGE

pytestmark = pytest.mark.quick

GLIBC = re.compile(r"(lib(c|dl|m|pthread|rt)|ld-linux.*)\.so\.\d")


@pytest.mark.parametrize("pattern", ["_native.*.so", "lib/libtensortap*.so"])
def test_a_library_in_the_trainer_needs_only_glibc(pattern):
    libraries = list(PACKAGE.glob(pattern))
    assert libraries
    for library in libraries:
        with library.open("rb") as file:
            tags = ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
            assert [tag.needed for tag in tags if not GLIBC.fullmatch(tag.needed)] == [], library
