# __SKIP_WORKSPACE_SUFFIX__
# The line above stops Bazel from declaring repositories that it would have to download.
workspace(name = "tensortap")

load("@bazel_tools//tools/osx:xcode_configure.bzl", "xcode_configure")
load("//tools/bazel:repositories.bzl", "conda_repository", "python_header_repositories")

# buildifier: disable=uninitialized
EMBEDDED_PLATFORMS = __embedded_dir__ + "/platforms"

local_repository(
    name = "platforms",
    path = EMBEDDED_PLATFORMS,
)

local_repository(
    name = "internal_platforms_do_not_use",
    path = EMBEDDED_PLATFORMS,
)

local_config_platform(name = "local_config_platform")

load("@internal_platforms_do_not_use//host:extension.bzl", "host_platform_repo")

host_platform_repo(name = "host_platform")

# Bazel's C++ rules refer to this repository on every system.
xcode_configure("@bazel_tools//tools/osx:xcode_locator.m")

conda_repository(
    name = "conda",
    header_only = [
        "dlpack",
        "highway",
        "httplib",
        "nlohmann_json",
        "rapidjson",
    ],
    libraries = {
        "abseil": "absl_statusor absl_strings absl_str_format absl_flat_hash_map absl_flat_hash_set absl_synchronization absl_time absl_crc32c absl_cleanup absl_log_globals",
        "catch2": "catch2-with-main",
        "fmt": "fmt",
        "grpc": "grpc++ protobuf",
        "grpc_reflection": "-lgrpc++_reflection grpc++ protobuf",
        "libdeflate": "libdeflate",
        "libzip": "libzip",
        "openssl": "openssl",
        "protobuf": "protobuf",
        "re2": "re2",
        "spdlog": "spdlog",
        "utf8proc": "libutf8proc",
        "yaml_cpp": "yaml-cpp",
        "zlib": "zlib",
    },
)

register_toolchains("@conda//:toolchain")

python_header_repositories(name = "cpython")
