"""The source tree has no dependency cycles, and Python declares every name that C++ looks up."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PRODUCT_FOLDERS = ("client", "common", "daemon", "hooks", "proto", "tools")
# The package `tensortap` is installed from both of these folders.
PACKAGE_PARENTS = (ROOT / "hooks", ROOT / "tools/python")


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def python_imports(parents):
    """Map each module to those that it imports, even inside functions or for type checking."""
    paths = {
        ".".join(path.relative_to(parent).with_suffix("").parts).removesuffix(".__init__"): path
        for parent in parents
        for pattern in ("*.py", "*.pyi")
        for path in (parent / "tensortap").rglob(pattern)
    }
    graph = {}
    for module, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parts = [*module.split("."), *["__init__"] * (path.stem == "__init__")]
                source = ".".join(filter(None, [*parts[: -node.level or 0], node.module]))
                members = (f"{source}.{alias.name}" for alias in node.names)
                imported.update(member if member in paths else source for member in members)
        graph[module] = imported & paths.keys()
    return graph


def folder_includes(root):
    """Map each folder to the other folders whose headers it includes."""
    graph = defaultdict(set)
    for path in (path for name in PRODUCT_FOLDERS for path in (root / name).rglob("*")):
        if path.suffix in {".c", ".cc", ".cu", ".h"}:
            folder = path.parent.relative_to(root)
            headers = re.findall(r'(?m)^#\s*include "(.+?)"', path.read_text("utf-8"))
            graph[folder] |= {Path(header).parent for header in headers} - {folder}
    return graph


def test_no_two_python_modules_import_each_other():
    graph = python_imports(PACKAGE_PARENTS)
    assert "tensortap._tools.grad_compare" in graph["tensortap.tools"]
    assert cycle_in(graph) is None


def test_no_two_subpackages_import_each_other():
    def subpackage(module):
        return ".".join(module.split(".")[:2])

    # The extension's stub names Python types, but the extension itself imports nothing.
    modules = python_imports(PACKAGE_PARENTS) | {"tensortap._native": set()}
    graph = defaultdict(set)
    for module, imported in modules.items():
        graph[subpackage(module)] |= set(map(subpackage, imported)) - {subpackage(module)}
    assert "tensortap._core" in graph["tensortap._checks"]
    assert cycle_in(graph) is None


def test_no_two_folders_include_each_other():
    graph = folder_includes(ROOT)
    assert Path("hooks/native/cpython") in graph[Path("hooks/native/calls")]
    assert cycle_in(graph) is None


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    import tensortap.first",
        "if TYPE_CHECKING:\n    from tensortap.first import Name",
        "from tensortap import first",
        "from . import first",
    ],
)
def test_a_cycle_is_found_however_the_import_is_written(tmp_path, source):
    (tmp_path / "tensortap").mkdir()
    (tmp_path / "tensortap/first.py").write_text("import tensortap.second")
    (tmp_path / "tensortap/second.py").write_text(source)
    assert set(cycle_in(python_imports([tmp_path]))) == {"tensortap.first", "tensortap.second"}


def test_the_protocols_list_exactly_the_callbacks_that_cpp_looks_up():
    looked_up = defaultdict(set)
    owners = {"pytorch": "TorchNativeCallbacks", "mindspore": "MindSporeNativeCallbacks"}
    for path in (ROOT / "hooks/native").rglob("*"):
        if path.suffix in {".cc", ".h"}:
            names = re.findall(r'Attribute\(callbacks,\s*"(\w+)"', path.read_text("utf-8"))
            looked_up[owners.get(path.parent.name, "NativeCallbacks")].update(names)
    tree = ast.parse((ROOT / "hooks/tensortap/_core/native_callbacks.py").read_bytes())
    declared = {
        node.name: {line.target.id for line in node.body if isinstance(line, ast.AnnAssign)}
        for node in tree.body
        if isinstance(node, ast.ClassDef) and node.name.endswith("NativeCallbacks")
    }
    shared = looked_up.pop("NativeCallbacks")
    own = {protocol: names - shared for protocol, names in looked_up.items()}
    assert declared == {"NativeCallbacks": shared, **own}


def private_names(source):
    """The types, functions and constants that a C++ file declares in anonymous namespaces."""
    blocks = re.findall(r"^namespace \{\n(.*?)^\}  // namespace$", source, re.S | re.M)
    declaration = (
        r"^(?!using|namespace)(?:(?:struct|class) (\w+)|\w[^(=\n]*[ *&](\w+)(?:[(\[{;]| =))"
    )
    return {kind or other for kind, other in re.findall(declaration, "".join(blocks), re.M)}


def test_files_that_are_compiled_as_one_share_no_private_name():
    """Two such functions would become overloads, and a call could reach the other file's."""
    files = defaultdict(list)
    for folder in PRODUCT_FOLDERS:
        for path in (ROOT / folder).rglob("*.cc"):
            if "joined = False" not in (path.parent / "BUILD.bazel").read_text("utf-8"):
                for name in private_names(path.read_text("utf-8")):
                    files[path.parent, name].append(path.name)
    assert len(files) > 1000
    assert {name: paths for (_, name), paths in files.items() if len(paths) > 1} == {}
