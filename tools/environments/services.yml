# Other people's programs that tests and benchmarks run beside tensortap.
name: services
channels:
  - conda-forge
dependencies:
  - firefox=157
  # Firefox loads these even when headless, and its package asks for none of them.
  - alsa-lib
  - dbus
  - gtk3
  - xorg-libx11
  - geckodriver=0.37
  - grpcurl=1.9
  - openmpi=5.0
  - openssl=3
  - prometheus=2.34
  - shellcheck=0.11
  - fish=4
  - zsh=5
