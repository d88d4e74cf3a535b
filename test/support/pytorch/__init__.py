"""Helpers that import PyTorch."""
