"""The one training loop, and what it writes: checkpoints and model folders."""
