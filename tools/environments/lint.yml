name: lint
channels:
  - conda-forge
dependencies:
  - buildifier=8.5.1
  - clang-22=22.1.0  # For the compiler's own headers, which clang-tidy needs.
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - ruff=0.16.9
