#!/bin/sh
# Bazel runs each test through this script under --config=tsan.
TSAN_OPTIONS="suppressions='$PWD/test/tsan_suppressions.txt'" exec "$@"
