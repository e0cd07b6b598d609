"""The one training loop, its checkpoints, and the history that it tells."""
