"""The task free_benchmark, for any framework. docs/guides/perturbation.md is its manual."""
