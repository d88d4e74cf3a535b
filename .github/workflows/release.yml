# Builds the wheels for x86-64 and aarch64, and tries each one on its own kind of machine. For a tag
# such as v1.2.3, it also attaches them to a draft release. It uploads nothing to a package index.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      # The build brings its own sysroot with glibc 2.28, so it needs no manylinux container.
      - name: Build the wheel
        run: tools/dev wheel
      - name: Record a dump with the wheel
        working-directory: ${{ runner.temp }}
        run: |
          python -m pip install --no-cache-dir numpy torch "$GITHUB_WORKSPACE"/dist/tensortap-*.whl
          tensortap doctor --only daemon,python,torch
      - name: Check that the tag gives the wheel's version
        if: github.ref_type == 'tag'
        run: test "$(tensortap --version)" = "tensortap ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.machine }}
          path: dist/*.whl
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Build the package that makes `import msprobe` give tensortap
        run: python -m pip wheel --no-deps --wheel-dir dist ./tools/msprobe_alias
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file CHANGELOG.md dist/*.whl
