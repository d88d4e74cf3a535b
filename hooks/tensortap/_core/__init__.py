"""Holds the code that the debugger, the training checks and both frameworks build on."""
