"""The commands that run apart from training and need Python's libraries."""
