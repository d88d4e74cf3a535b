#!/bin/sh
# Bazel runs this script through a link, which leads back to the checkout.
checkout=$(dirname "$(dirname "$(readlink -f "$0")")")
PYTHONPATH=$checkout/tools exec python3 -B -m devtool.bazel_test "$@"
