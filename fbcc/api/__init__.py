"""The Python interface. `fbcc/__init__.py` lists its public names."""
