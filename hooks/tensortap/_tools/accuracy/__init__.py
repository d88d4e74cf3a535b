"""The operator accuracy check. docs/accuracy.md is its manual."""
