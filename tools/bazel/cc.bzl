"""Bazel's C++ rules, with a precompiled header for each target that uses the large libraries.

Code that runs in a trainer uses none of those libraries, so its header has only the standard library.
"""

# Tests of logic are not optimised, because Catch2's macros take long to optimise.
UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

# Code that runs in a trainer exports no symbol by accident.
HIDDEN = ["-fvisibility=hidden"]

_LARGE_LIBRARIES = ["@conda//:abseil", "@conda//:cli11", "@conda//:grpc", "@conda//:protobuf"]

def _precompiled(rule, copts = [], deps = [], **kwargs):
    header = None
    if copts == UNOPTIMISED and native.package_name().startswith("test/"):
        header = "test_headers"
    elif not copts and any([library in deps for library in _LARGE_LIBRARIES]):
        header = "library_headers"
    elif copts == HIDDEN and not any([name.endswith(".c") for name in kwargs.get("srcs", [])]):
        header = "standard_headers"
    if header:
        copts = copts + ["-include-pch", "$(BINDIR)/tools/bazel/%s.pch" % header]
        deps = deps + ["//tools/bazel:" + header]
    rule(copts = copts, deps = deps, **kwargs)

def cc_binary(name, **kwargs):
    _precompiled(native.cc_binary, name = name, **kwargs)

def cc_library(name, **kwargs):
    _precompiled(native.cc_library, name = name, **kwargs)

def cc_test(name, **kwargs):
    _precompiled(native.cc_test, name = name, **kwargs)
