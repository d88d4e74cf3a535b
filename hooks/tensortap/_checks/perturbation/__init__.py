"""The task free_benchmark, for any framework. docs/perturbation.md is its manual."""
