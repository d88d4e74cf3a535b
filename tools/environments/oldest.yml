# The oldest Python and torch that tensortap supports. msprobe's offline tools run on it too.
name: oldest
channels:
  - conda-forge
dependencies:
  - numpy=1.26
  - pip
  - pytest=9.1
  - python=3.10
  - pytorch=2.1.2=cpu*
  # torch 2.1 imports pkg_resources, which later versions no longer have.
  - setuptools<70
