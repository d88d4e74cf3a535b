import pytest

from devtool.compile_commands import Unit
from devtool.tidy_batches import batches, joined_text

pytestmark = pytest.mark.quick


def units(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.cc").write_text(text)
    return [Unit(folder / f"{name}.cc", ["-O2"], []) for name in texts]


def test_files_that_would_clash_or_define_macros_are_kept_apart(tmp_path):
    found = units(
        tmp_path,
        a="constexpr int kLimit = 1;\nvoid A() {}\n",
        b="void B() {}\n",
        c="constexpr int kLimit = 2;\n",
        d="#define D 1\n",
        e="void E() {}\n",
    )
    found[-1].flags = ["-O0"]
    names = ["".join(unit.source.stem for unit in batch) for batch in batches(found)]
    assert names == ["ab", "c", "e", "d"]


def test_an_include_is_dropped_only_if_an_earlier_file_has_it(tmp_path):
    batch = units(
        tmp_path, a="#include <x>\nA\n", b="#include <x>\n#include <y>\n#include <y>\nB\n"
    )
    assert joined_text(batch) == "#include <x>\nA\n#include <y>\n#include <y>\nB\n"
