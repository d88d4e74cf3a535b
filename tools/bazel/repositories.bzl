"""Presents the compiler and the libraries from conda-forge as Bazel repositories.

tools/devtool installs them, so a plain `bazel build //...` needs nothing but python3.
"""

PYTHON_VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.14"]
_DEFAULT_PYTHON = "3.11"

_PUBLIC = 'package(default_visibility = ["//visibility:public"])'
_VARIABLES = ["HOME", "TENSORTAP_DEV_HOME", "XDG_CACHE_HOME"]
_DEFINITIONS = [
    "environment.yml",
    "tools/devtool/toolchain.py",
    "tools/environments/arm-libraries.yml",
    "tools/environments/arm.yml",
    "tools/environments/clang.yml",
]

def _install(ctx, arguments):
    """Runs tools/devtool/toolchain.py, and returns its description of what it installed."""
    for file in _DEFINITIONS:
        ctx.watch(ctx.workspace_root.get_child(file))
    python = ctx.os.environ.get("TENSORTAP_DEV_PYTHON", "python3")
    result = ctx.execute(
        [python, "-B", "-m", "devtool.toolchain", ctx.path("installed.json")] + arguments,
        environment = {"PYTHONPATH": str(ctx.workspace_root.get_child("tools"))},
        quiet = False,
        timeout = 7200,
    )
    if result.return_code:
        fail("The build's tools could not be installed:\n" + result.stderr)
    installed = json.decode(ctx.read("installed.json", watch = "no"))

    # The user may delete the environments at any time, and they must then be installed again.
    for marker in installed["markers"]:
        ctx.watch(marker)
    return installed

def _library(ctx, installed, name, words):
    plain = [word for word in words.split(" ") if word.startswith("-l")]
    packages = [word for word in words.split(" ") if word not in plain]

    # A cross-compilation has only the libraries that the trainer's code and its tests need.
    description = ctx.path("%s/pkgconfig/%s.pc" % (installed["library_folder"], packages[0]))
    if installed["is_cross"] and not description.exists:
        return "cc_library(name = %r)" % name
    result = ctx.execute(
        [installed["host_prefix"] + "/bin/pkg-config", "--libs"] + packages,
        environment = {
            "PATH": "/usr/bin:/bin",  # conda-forge's pkg-config is a Bash script.
            "PKG_CONFIG_PATH": installed["pkg_config_path"],
        },
    )
    if result.return_code:
        fail("pkg-config found no %s. Add it to environment.yml.\n%s" % (packages, result.stderr))
    linkopts = ["-Wl,--as-needed"] + plain + [w for w in result.stdout.strip().split(" ") if w]
    linkopts.append("-Wl,-rpath," + installed["library_folder"])
    return "cc_library(name = %r, linkopts = %r)" % (name, linkopts)

def _conda_repository(ctx):
    installed = _install(ctx, ["compiler", ctx.getenv("TENSORTAP_MACHINE", "")])
    ctx.symlink(installed["host_prefix"] + "/bin", "bin")
    ctx.file("installed.bzl", "INSTALLED = %r\n" % installed)

    # CLI11 takes long to compile, so its functions are compiled once instead of in every file.
    bodies = ctx.path(installed["host_prefix"] + "/include/CLI/impl").readdir(watch = "no")
    ctx.file("cli11.cc", "".join(sorted(["#include <CLI/impl/%s>\n" % b.basename for b in bodies])))
    rules = [
        'load("@tensortap//tools/bazel:toolchain.bzl", "clang_toolchain")',
        _PUBLIC,
        'exports_files(["bin/protoc", "bin/grpc_cpp_plugin"])',
        'clang_toolchain(name = "toolchain")',
        'cc_library(name = "cli11", srcs = ["cli11.cc"], copts = ["-O1"], defines = ["CLI11_COMPILE"])',
    ]
    rules += ["cc_library(name = %r)" % name for name in ctx.attr.header_only]
    for name, words in ctx.attr.libraries.items():
        if name == "catch2" and installed["is_cross"]:
            ctx.symlink(installed["catch2_main"], "catch2_main.cc")
            rules.append('cc_library(name = "catch2", srcs = ["catch2_main.cc"], copts = ["-O1"])')
        else:
            rules.append(_library(ctx, installed, name, words))
    ctx.file("BUILD.bazel", "\n".join(rules))

conda_repository = repository_rule(
    _conda_repository,
    doc = "The C++ toolchain, and one cc_library for each library of environment.yml.",
    attrs = {
        "header_only": attr.string_list(doc = "The libraries that need no linking."),
        "libraries": attr.string_dict(doc = "Each library's pkg-config packages and -l flags."),
    },
    environ = _VARIABLES,
)

def _python_headers(ctx):
    ctx.symlink(_install(ctx, ["python", ctx.attr.version])["headers"], "include")
    ctx.file("BUILD.bazel", "\n".join([
        _PUBLIC,
        'cc_library(name = "headers", hdrs = glob(["include/**/*.h"]), includes = ["include"])',
    ]))

_python_headers_repository = repository_rule(
    _python_headers,
    attrs = {"version": attr.string()},
    environ = _VARIABLES,
)

def _python_choice(ctx):
    rules = [_PUBLIC]
    choices = {"//conditions:default": "@%s_%s//:headers" % (ctx.name, _DEFAULT_PYTHON)}
    for version in PYTHON_VERSIONS:
        rules.append("config_setting(name = %r, define_values = {'python': %r})" % (version, version))
        choices[":" + version] = "@%s_%s//:headers" % (ctx.name, version)
    rules.append('alias(name = "headers", actual = select(%r))' % choices)
    ctx.file("BUILD.bazel", "\n".join(rules))

_python_choice_repository = repository_rule(_python_choice)

def python_header_repositories(name):
    """Declares `@<name>//:headers`, the headers of the CPython that `--define=python=3.X` chooses.

    Args:
      name: The repository's name. Only the chosen CPython is installed.
    """
    _python_choice_repository(name = name)
    for version in PYTHON_VERSIONS:
        _python_headers_repository(name = "%s_%s" % (name, version), version = version)
