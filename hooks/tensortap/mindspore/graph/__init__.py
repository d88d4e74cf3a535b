"""Dumps from inside compiled graphs, where no hook runs."""
