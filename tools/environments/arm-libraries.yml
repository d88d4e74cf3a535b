# For `tools/dev arm`: what the tests link. It is installed for aarch64, in environment.yml's versions.
name: arm-libraries
channels:
  - conda-forge
dependencies:
  - libabseil=20260107.1
  - zlib=1.3.2
