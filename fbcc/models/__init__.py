"""Using a model outside a benchmark: adding tasks to it, and predicting with it. Needs neither Ray nor MLflow."""
