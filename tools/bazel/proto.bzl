"""C++ code from .proto files, with the environment's protoc."""

load(":cc.bzl", "cc_library")

def proto_cc_library(name, src, deps = [], imports = [], grpc = False, **kwargs):
    """Compiles one .proto file.

    Args:
      name: The cc_library of its messages.
      src: The .proto file.
      deps: The libraries of the files that it imports.
      imports: Those files.
      grpc: Whether to add `<name>_grpc` with its services, apart since gRPC's headers are slow.
      **kwargs: Passed to each cc_library.
    """
    stem = src[:-len(".proto")]
    outs = [stem + ".pb.h", stem + ".pb.cc"]
    tools = ["@conda//:bin/protoc"]
    command = "$(location @conda//:bin/protoc) --cpp_out=$(GENDIR) $(location %s)" % src
    if grpc:
        outs += [stem + ".grpc.pb.h", stem + ".grpc.pb.cc"]
        tools.append("@conda//:bin/grpc_cpp_plugin")
        command += " --grpc_out=$(GENDIR)"
        command += " --plugin=protoc-gen-grpc=$(location @conda//:bin/grpc_cpp_plugin)"
        cc_library(
            name = name + "_grpc",
            srcs = [stem + ".grpc.pb.cc"],
            hdrs = [stem + ".grpc.pb.h"],
            deps = [name, "@conda//:grpc"],
            **kwargs
        )
    native.genrule(
        name = name + "_source",
        srcs = [src] + imports,
        outs = outs,
        cmd = command,
        tools = tools,
    )
    cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        deps = deps + ["@conda//:protobuf"],
        **kwargs
    )
