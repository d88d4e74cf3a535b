"""The training checks that run in the trainer, for any framework. Their rows go to the daemon."""
