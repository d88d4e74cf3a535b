"""Shared libraries that are loaded into a trainer."""

def trainer_library(name, exports, deps, **kwargs):
    """A shared library that needs only libc, and exports only what a version script names.

    Frameworks bring their own libstdc++, so ours is linked in and hidden.

    Args:
      name: The library's file name.
      exports: The linker's version script.
      deps: Its code.
      **kwargs: Passed to cc_binary.
    """
    native.cc_binary(
        name = name,
        additional_linker_inputs = [exports],
        linkopts = [
            "-static-libgcc",
            "-Wl,--as-needed",
            "-Wl,--gc-sections",
            "-Wl,--version-script=$(location %s)" % exports,
            "-l:libstdc++.a",
        ],
        linkshared = True,
        deps = deps,
        **kwargs
    )
