"""Adding a batch of images to a stored model, and predicting over files."""
