"""Clustering points, and judging a partition without true labels."""
