"""Adding a batch of a user's images to a model as one more task."""
