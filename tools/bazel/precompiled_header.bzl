"""Parses libraries' headers once. Otherwise most of each file's compile time goes to them."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@conda//:installed.bzl", "INSTALLED")

def _precompiled_header(ctx):
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
    )
    action = {"action_name": "c++-compile", "feature_configuration": features}
    arguments = ctx.actions.args()
    arguments.add_all(cc_common.get_memory_inefficient_command_line(variables = variables, **action))

    # The output must name no file of this checkout and hold no timestamp, so that other clones can
    # take it from the disk cache. That is why the headers are flags, and the source is one more
    # header of the environment.
    arguments.add_all(ctx.attr.headers, before_each = "-include")
    arguments.add_all(["-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates"])
    arguments.add_all(["-xc++-header", INSTALLED["host_prefix"] + "/include/absl/base/config.h", "-o", output])
    ctx.actions.run(
        arguments = [arguments],
        executable = cc_common.get_tool_for_action(**action),
        mnemonic = "CppPrecompile",
        outputs = [output],
    )
    own = CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset([output])))
    return [
        DefaultInfo(files = depset([output])),
        cc_common.merge_cc_infos(cc_infos = [own] + [dep[CcInfo] for dep in ctx.attr.deps]),
    ]

precompiled_header = rule(
    _precompiled_header,
    doc = "Makes <name>.pch, with the flags of the build. cc.bzl gives it to the compiler.",
    attrs = {
        "copts": attr.string_list(doc = "Flags that its users must have too."),
        "deps": attr.label_list(providers = [CcInfo], doc = "The headers' libraries."),
        "headers": attr.string_list(doc = "The headers, as an #include line names them."),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
