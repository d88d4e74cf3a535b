# The interpreter behind `tools/dev run`, the demo and the tests. It is apart from the build
# environment so that our Protobuf pin doesn't bind the frameworks'.
name: python
channels:
  - conda-forge
dependencies:
  - accelerate=1.13
  - matplotlib-base=3
  - mypy=2.3
  - numpy=2.4
  - pip
  - pyelftools=0.32
  - pytest=9.1
  - pytest-xdist=3
  - python=3.11
  - pytorch=2.13=cpu*
  - selenium=4.51
  - tensorboard=2
  - torchvision=0.28
  - transformers=5.17
