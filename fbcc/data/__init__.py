"""From files to batches: sources, task streams and augmentation. Images are uint8 (N, channels, size, size)."""
