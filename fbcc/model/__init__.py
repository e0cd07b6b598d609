"""A model is a method, an assigner and a cluster table. Using and storing one needs neither Ray nor MLflow."""
