# The one environment that Bazel builds in. tools/dev makes it on first use.
name: build
channels:
  - conda-forge
dependencies:
  - bazel=7.7.1
  - catch2=3.16.0
  - cli11=2.7.2
  - cpp-httplib=0.43.2
  - dlpack=1.3
  - gxx_linux-64=14.4.0
  - libabseil=20260107.1
  - libdeflate=1.25
  - libgrpc=1.78.1
  - libhwy=1.4.0
  - libprotobuf=6.33.5
  - libutf8proc=2.11.3
  - libzip=1.12.1
  - lld=22.1.6
  - nlohmann_json=3.12.0
  - openssl=3.6.5
  - patchelf=0.19.2
  - pkg-config=0.29.2
  - rapidjson=1.1.0.post20240409
  - spdlog=1.17.0
  - sysroot_linux-64=2.28
  - yaml-cpp=0.8.0
  - zlib=1.3.2
