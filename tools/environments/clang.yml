# Compiles the GPU's kernels to PTX. Apart from the build environment, whose libraries LLVM's would pin.
name: clang
channels:
  - conda-forge
dependencies:
  - clang-22=22.1.0
