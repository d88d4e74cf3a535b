"""Presents what tools/dev installed from conda-forge as Bazel targets."""

_PUBLIC = 'package(default_visibility = ["//visibility:public"])'

def _pkg_config(ctx, prefix, kind, packages):
    result = ctx.execute(
        [prefix + "/bin/pkg-config", kind] + packages,
        environment = {"PKG_CONFIG_PATH": "%s/lib/pkgconfig:%s/share/pkgconfig" % (prefix, prefix)},
    )
    if result.return_code:
        fail("pkg-config %s: %s" % (packages, result.stderr))
    return [flag for flag in result.stdout.strip().split(" ") if flag]

def _conda_repository(ctx):
    prefix = ctx.os.environ.get("CONDA_PREFIX")
    if not prefix:
        fail("CONDA_PREFIX is not set. Run Bazel as `tools/dev bazel ...`, which sets it.")
    ctx.symlink(prefix + "/bin", "bin")
    ctx.symlink(prefix + "/include", "include")
    rules = [
        _PUBLIC,
        'exports_files(["bin/protoc", "bin/grpc_cpp_plugin"])',
        'cc_library(name = "headers", hdrs = glob(["include/**"]), includes = ["include"])',
    ]
    for name in ctx.attr.header_only:
        rules.append('cc_library(name = %r, deps = [":headers"])' % name)
    for name, words in ctx.attr.libraries.items():
        plain = [word for word in words.split(" ") if word.startswith("-l")]
        packages = [word for word in words.split(" ") if word not in plain]
        cflags = _pkg_config(ctx, prefix, "--cflags", packages)
        defines = [flag[2:] for flag in cflags if flag.startswith("-D")]
        linkopts = ["-Wl,--as-needed"] + plain + _pkg_config(ctx, prefix, "--libs", packages)
        linkopts.append("-Wl,-rpath,%s/lib" % prefix)
        rules.append(
            'cc_library(name = %r, defines = %r, linkopts = %r, deps = [":headers"])' %
            (name, defines, linkopts),
        )
    ctx.file("BUILD.bazel", "\n".join(rules))

conda_repository = repository_rule(
    _conda_repository,
    doc = "One cc_library for each library of the environment at CONDA_PREFIX.",
    attrs = {
        "header_only": attr.string_list(doc = "Targets that need no linking."),
        "libraries": attr.string_dict(doc = "Target name to pkg-config packages, and -l flags."),
    },
    environ = ["CONDA_PREFIX"],
)

def _python_headers_repository(ctx):
    rules = [_PUBLIC]
    for entry in ctx.os.environ.get("TENSORTAP_PYTHON_HEADERS", "").split(":"):
        if entry:
            tag, _, folder = entry.partition("=")
            ctx.symlink(folder, tag)
            rules.append(
                "cc_library(name = %r, hdrs = glob([%r]), includes = [%r])" %
                ("headers_" + tag, tag + "/**/*.h", tag),
            )
    ctx.file("BUILD.bazel", "\n".join(rules))

python_headers_repository = repository_rule(
    _python_headers_repository,
    doc = "A target headers_<tag> for each `<tag>=<folder>` in TENSORTAP_PYTHON_HEADERS.",
    environ = ["TENSORTAP_PYTHON_HEADERS"],
)

def _clang_repository(ctx):
    command = ctx.os.environ.get("TENSORTAP_CLANG")
    if not command:
        fail("TENSORTAP_CLANG is not set. Run Bazel as `tools/dev bazel ...`, which sets it.")
    ctx.file("BUILD.bazel", "")
    ctx.file("command.bzl", "CLANG = %r\n" % command)

clang_repository = repository_rule(
    _clang_repository,
    doc = "The command in TENSORTAP_CLANG, as CLANG in command.bzl.",
    environ = ["TENSORTAP_CLANG"],
)
