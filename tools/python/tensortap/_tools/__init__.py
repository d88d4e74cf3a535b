"""Holds the commands that run outside the trainer and need Python's libraries."""
