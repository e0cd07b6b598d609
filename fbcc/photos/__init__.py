"""Clustering a user's own photos: learning, prediction, curation, the gallery, and shipping the model.

`clusterer.py` offers all of it as an estimator. The commands `learn`, `predict` and `model` call the same functions.
"""
