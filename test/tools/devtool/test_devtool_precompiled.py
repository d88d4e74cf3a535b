"""Precompiled headers make clang-tidy quicker, and no less strict."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from devtool import checkout, conda, precompiled
from devtool.units import Unit

FAULTY = "#include <string>\nstatic bool IsBlank(const std::string& s) { return s.size() == 0; }\n"


def test_sources_with_the_same_flags_share_headers_and_keep_their_findings(tmp_path):
    units = []
    for number, flag in enumerate(["-O2"] * 6 + ["-O0"]):
        source = tmp_path / f"{number}.cc"
        source.write_text(("#include <map>\n" if number == 0 else "") + FAULTY)
        units.append(Unit(source, [flag], [source]))
    tools, flags = conda.environment("lint") / "bin", conda.clang_flags(conda.build_environment())

    with ThreadPoolExecutor() as pool:
        options = precompiled.options_for(units, [tools / "clang-22", *flags], tmp_path, pool)

    assert precompiled.common_headers(units) == ["<string>"]
    *shared, lone = (options[unit.source] for unit in units)
    assert lone == []
    assert shared == [["-include-pch", str(tmp_path / "0.pch")]] * 6
    tidy = [tools / "clang-tidy", f"--config-file={checkout.ROOT}/.clang-tidy", units[1].source]
    command = [*tidy, "--", *flags, "-O2", *shared[1]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "[readability-container-size-empty" in result.stdout
