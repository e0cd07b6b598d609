"""Predicting the clusters of a user's images, and writing them as a table, a gallery or sorted folders."""
