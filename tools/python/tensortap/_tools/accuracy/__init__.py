"""Implements the operator accuracy check. docs/guides/accuracy.md is its manual."""
