"""The Python extension, which is built once for each CPython."""

load("//client:trainer_library.bzl", "trainer_library")

def python_extension(name, python, srcs, **kwargs):
    """Builds `<python>/_native.so`.

    Args:
      name: The target that yields it.
      python: A tag such as `cp311`, for which @cpython has headers.
      srcs: The sources.
      **kwargs: Passed to each target.
    """
    native.cc_library(
        name = name + "_code",
        srcs = srcs,
        copts = ["-fvisibility=hidden"],
        linkstatic = True,
        deps = [
            "//client",
            "//client:link_process",
            "//client/cuda",
            "//hooks/ascend:session_calls",
            "//proto:version",
            "@conda//:dlpack",
            "@cpython//:headers_" + python,
        ],
        alwayslink = True,
        **kwargs
    )
    trainer_library(
        name = python + "/_native.so",
        exports = "exports.map",
        deps = [name + "_code"],
        **kwargs
    )
    native.filegroup(name = name, srcs = [python + "/_native.so"], **kwargs)
