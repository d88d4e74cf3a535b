"""tools/dev reads the Bazel files as Bazel would, and refuses what it would."""

import pytest

from devtool import build_files, checkout, flags
from devtool.console import DevError


def graph_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return build_files.read_graph(root, "clang")


def faults_of(root, library="", user='deps = ["//client/ring"]', source=""):
    files = {
        "client/ring/BUILD.bazel": f'cc_library(name = "ring", hdrs = ["ring.h"], {library})',
        "client/ring/ring.h": "",
        "hooks/python/BUILD.bazel": f'cc_binary(name = "user", srcs = ["user.cc"], {user})',
        "hooks/python/user.cc": source,
    }
    return list(graph_of(root, files).faults())


def test_this_checkout_has_no_faults():
    graph = build_files.read_graph(checkout.ROOT, "clang")
    assert list(graph.faults()) == []
    named = {label for each in graph.targets.values() for label in each.deps if "@conda" in label}
    assert named <= set(build_files.read_conda_libraries(checkout.ROOT))


@pytest.mark.parametrize(
    ("visibility", "is_visible"),
    [
        ("//visibility:public", True),
        ("//hooks/python:__pkg__", True),
        ("//hooks:__subpackages__", True),
        ("//:__subpackages__", True),
        ("//visibility:private", False),
        ("//hooks:__pkg__", False),
        ("//hook:__subpackages__", False),
    ],
)
def test_visibility_is_enforced(tmp_path, visibility, is_visible):
    faults = faults_of(tmp_path, f'visibility = ["{visibility}"]')
    assert ["not visible" in fault for fault in faults] == ([] if is_visible else [True])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "names //client/ring:ring, which is not visible"),
        ({"library": 'testonly = True, visibility = ["//visibility:public"]'}, "only for tests"),
        ({"user": 'deps = [":missing"]'}, "names //hooks/python:missing, which is no target"),
        ({"user": "", "source": '#include "client/ring/ring.h"'}, "includes client/ring/ring.h"),
    ],
)
def test_what_bazel_refuses_is_refused(tmp_path, changes, expected):
    (fault,) = faults_of(tmp_path, **changes)
    assert expected in fault


def test_unknown_attribute_is_refused_with_its_place(tmp_path):
    with pytest.raises(DevError, match=r"ring/BUILD.bazel:1: .*'strip_include_prefix'"):
        faults_of(tmp_path, 'strip_include_prefix = "x"')


def test_macros_and_globs_expand_in_the_calling_package(tmp_path):
    files = {
        "tools/rules.bzl": "def made(name, srcs):\n  native.cc_library(name = name, srcs = srcs)",
        "client/BUILD.bazel": 'load("//tools:rules.bzl", "made")\n'
        'made("all", glob(["*.cc"], exclude = ["b.cc"]))',
        **dict.fromkeys(["client/c.cc", "client/b.cc", "client/a.cc"], ""),
    }
    assert graph_of(tmp_path, files).targets["//client:all"].srcs == [
        "//client:a.cc",
        "//client:c.cc",
    ]


def test_libraries_come_before_what_they_need_and_cycles_are_named(tmp_path):
    def closure(needs):
        rules = [
            f"cc_library(name = {name!r}, deps = {list(deps)})" for name, deps in needs.items()
        ]
        graph = graph_of(tmp_path, {"proto/BUILD.bazel": "\n".join(rules)})
        return "".join(each.name for each in graph.closure(graph.targets["//proto:a"]))

    assert closure({"a": "db", "b": "c", "c": "d", "d": ""}) == "abcd"
    with pytest.raises(DevError, match="cycle: //proto:b -> //proto:c -> //proto:b"):
        closure({"a": "b", "b": "c", "c": "b"})


def test_configs_of_bazelrc_nest_and_come_last(tmp_path):
    (tmp_path / ".bazelrc").write_text(
        "build:inner --copt=-O1\nbuild:outer --config=inner --copt=-f=a,b  # --copt=no\n"
        "build --copt=-O2 --linkopt=-s\ntest --copt=-g\n"
    )
    assert build_files.read_options(tmp_path, "copt") == ["-O2"]
    assert build_files.read_options(tmp_path, "copt", "outer") == ["-O2", "-O1", "-f=a,b"]


def test_make_variables_are_filled_in_once(tmp_path):
    target = graph_of(tmp_path, {"proto/BUILD.bazel": 'genrule(name = "g")'}).targets["//proto:g"]
    text = "$$(dirname $(location a)) > $@"
    assert flags.expand(text, target, str, {"@": "$out"}) == "$(dirname //proto:a) > $out"
    with pytest.raises(DevError, match=r"//proto:g uses \$\(SRCS\)"):
        flags.expand("$(SRCS)", target, str, {})
