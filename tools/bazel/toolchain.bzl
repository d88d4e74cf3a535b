"""The C++ toolchain: Clang, with GCC's C++ library and a sysroot that has glibc 2.28."""

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@conda//:installed.bzl", "INSTALLED")

_COMPILE_FLAGS = [
    "-Wall",
    "-Wextra",
    "-Wno-missing-field-initializers",
    "-fno-omit-frame-pointer",
    "-fstack-protector",
    # conda-forge's Abseil was built with NDEBUG, and its Mutex has another ABI without it.
    "-DNDEBUG",
    # These say how the libraries were built. Every file gets them, so that all can share one
    # precompiled header.
    "-DPROTOBUF_USE_DLLS",
    "-DSPDLOG_COMPILED_LIB",
    "-DSPDLOG_FMT_EXTERNAL",
    "-DSPDLOG_SHARED_LIB",
]

def clang_toolchain(name):
    """Declares the toolchain.

    The libraries' headers are part of it, so Bazel doesn't track them one by one. Their folder
    is named after a hash of their versions, so new versions change every command.

    Args:
      name: The target to register.
    """
    binutils = ["ar", "cpp", "gcov", "ld", "llvm-cov", "nm", "objcopy", "objdump", "strip"]
    cc_toolchain_config(
        name = name + "_config",
        abi_libc_version = "glibc_2.28",
        abi_version = "gcc",
        compile_flags = INSTALLED["flags"] + _COMPILE_FLAGS +
                        ["-isystem" + folder for folder in INSTALLED["header_folders"]],
        compiler = "clang",
        cpu = INSTALLED["machine"],
        cxx_builtin_include_directories = INSTALLED["prefixes"],
        # The libraries were built by GCC 14, and Clang mangles some templates' names as that GCC
        # does only under the older ABI.
        cxx_flags = ["-std=c++20", "-fclang-abi-compat=17"],
        dbg_compile_flags = ["-g"],
        host_system_name = "linux",
        link_flags = INSTALLED["flags"] + [
            "--ld-path=%s/bin/ld.lld" % INSTALLED["host_prefix"],
            "-L" + INSTALLED["library_folder"],
            "-Wl,-rpath," + INSTALLED["library_folder"],
            "-Wl,-z,relro,-z,now",
        ],
        link_libs = ["-Wl,--as-needed", "-lstdc++", "-lm", "-pthread", "-ldl"],
        opt_compile_flags = ["-O2", "-D_FORTIFY_SOURCE=1", "-ffunction-sections", "-fdata-sections"],
        opt_link_flags = ["-Wl,--gc-sections"],
        supports_start_end_lib = True,
        target_libc = "glibc",
        target_system_name = "linux",
        tool_paths = {tool: INSTALLED["binutils"] + tool for tool in binutils} |
                     {"gcc": INSTALLED["clang"]},
        toolchain_identifier = name,
    )
    native.filegroup(name = name + "_files")
    native.cc_toolchain(
        name = name + "_clang",
        all_files = name + "_files",
        compiler_files = name + "_files",
        dwp_files = name + "_files",
        linker_files = name + "_files",
        objcopy_files = name + "_files",
        strip_files = name + "_files",
        toolchain_config = name + "_config",
    )
    native.toolchain(
        name = name,
        toolchain = name + "_clang",
        toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
    )
