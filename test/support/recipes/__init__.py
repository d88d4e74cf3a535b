"""Records a tiny transformer's training, in the layout and with the faults that a test names."""
