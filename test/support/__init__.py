"""The helpers that the Python tests and benchmarks share.

A "rig" is what a test gets as its `rig` fixture: a scratch folder, with methods that run the
product there and read back what it wrote. Importing this package imports no framework.
"""
