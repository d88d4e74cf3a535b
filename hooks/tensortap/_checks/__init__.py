"""Holds the training checks that run in the trainer. They send rows of values to the daemon."""
