"""The code behind tools/dev. It runs on Python 3.8 or later with only the standard library."""
