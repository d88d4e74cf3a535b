"""Bazel's C++ rules, made quicker in two ways.

Most of the compiler's time goes to headers and to their templates. So the files of a product's target
are compiled as one, unless it says `joined = False`, and the libraries' headers are precompiled. Code
that runs in a trainer uses no large library, so its header has only the standard library.
"""

load(":joined_source.bzl", "joined_source")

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

def _joined(rule, private_deps, name, joined = True, srcs = [], **kwargs):
    files = [file for file in srcs if file.endswith(".cc")]
    if joined and len(files) > 1 and not native.package_name().startswith("test/"):
        source = name + "_joined"
        joined_source(name = source, srcs = files, visibility = ["//visibility:private"])
        srcs = [file for file in srcs if file not in files] + [source]
        kwargs[private_deps] = kwargs.get(private_deps, []) + [source]
    _precompiled(rule, name = name, srcs = srcs, **kwargs)

def cc_binary(name, **kwargs):
    _joined(native.cc_binary, "deps", name, **kwargs)

def cc_library(name, **kwargs):
    _joined(native.cc_library, "implementation_deps", name, **kwargs)

def cc_test(name, **kwargs):
    _precompiled(native.cc_test, name = name, **kwargs)
