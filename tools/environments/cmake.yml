# What drives the build.
name: cmake
channels:
  - conda-forge
dependencies:
  - ccache=4
  - cmake=4
  - ninja=1
