"""Compiles a CUDA source with Clang, which needs nothing of NVIDIA's."""

load("@conda//:installed.bzl", "INSTALLED")

# PTX 7.0 for Volta: every driver from 450 on compiles it, for every GPU from 2017 on.
_FLAGS = " ".join([
    "-x cuda --cuda-device-only --cuda-gpu-arch=sm_70 --cuda-feature=+ptx70",
    "-nocudainc -nocudalib --cuda-path=/nonexistent",
    "-std=c++20 -O3 -fno-math-errno -Wall -Wextra -Werror -I. -S",
])

def ptx_text(name, src, hdrs, out):
    """Writes the PTX as a C++ raw string.

    Args:
      name: The target.
      src: The `.cu` file.
      hdrs: The project's headers that it includes.
      out: The file to include.
    """
    native.genrule(
        name = name,
        srcs = [src] + hdrs,
        outs = [out],
        cmd = """{ echo -n 'R"ptx('; %s %s $(location %s) -o -; echo ')ptx"'; } > $@""" %
              (" ".join([INSTALLED["clang"]] + INSTALLED["host_flags"]), _FLAGS, src),
    )
