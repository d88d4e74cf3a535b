"""Records the training state, which goes in state.json."""
