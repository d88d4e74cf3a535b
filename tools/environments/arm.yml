# For `tools/dev arm`: a cross-compiler and an emulator.
name: arm
channels:
  - conda-forge
dependencies:
  - catch2=2.13  # One header, so it serves any architecture.
  - gxx_linux-aarch64=14
  - qemu-execve-aarch64=10
  - sysroot_linux-aarch64=2.28
