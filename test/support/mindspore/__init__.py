"""Helpers for the tests of MindSpore."""
