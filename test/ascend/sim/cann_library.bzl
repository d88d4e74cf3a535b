"""Shared libraries of the simulated CANN and its hosts."""

load("//client:trainer_library.bzl", "trainer_library")

def cann_library(name, deps, soname = None, **kwargs):
    """A library that needs only libc, finds others beside it, and binds its own calls as CANN's do.

    Args:
      name: The library's file name.
      deps: Its code.
      soname: Its name for the loader, if that is another.
      **kwargs: Passed to trainer_library.
    """
    native.cc_library(
        name = name + "_options",
        linkopts = [
            "-Wl,-Bsymbolic",
            "-Wl,-rpath,$$ORIGIN",
            "-Wl,-soname," + (soname or name),
            "-pthread",
        ],
    )
    trainer_library(
        name = name,
        copts = ["-O1"],  # It compiles sooner.
        deps = deps + [name + "_options"],
        **kwargs
    )
