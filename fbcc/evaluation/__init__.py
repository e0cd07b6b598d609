"""Scoring: the only place where an unsupervised run's labels are read."""
