"""From data sets to batches: sources, streams of tasks, embedding and augmentation."""
