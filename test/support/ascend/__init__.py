"""Helpers for the simulated CANN runtime, whose C++ sources are in test/ascend."""
