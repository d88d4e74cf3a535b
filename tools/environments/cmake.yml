# What drives the build.
name: cmake
channels:
  - conda-forge
dependencies:
  - ccache=4.14
  - cmake=4.4.4
  - ninja=1.13.2
