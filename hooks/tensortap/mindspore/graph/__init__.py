"""Records what happens inside compiled graphs, where no hook runs."""
