"""Compiles a target's files as one, so that their headers and templates are processed once."""

def _joined_source(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.write(output, "".join(['#include "%s"\n' % file.path for file in ctx.files.srcs]))
    included = cc_common.create_compilation_context(headers = depset(ctx.files.srcs))
    return [
        DefaultInfo(files = depset([output])),
        CcInfo(compilation_context = included),
    ]

joined_source = rule(
    _joined_source,
    doc = "Makes <name>.cc, which includes each file. Name it in both `srcs` and `deps`.",
    attrs = {"srcs": attr.label_list(allow_files = [".cc"], doc = "The files to join.")},
)
