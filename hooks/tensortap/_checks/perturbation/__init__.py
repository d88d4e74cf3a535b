"""Implements the task free_benchmark. docs/guides/perturbation.md is its manual."""
