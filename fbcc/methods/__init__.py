"""A method learns features. There is one file for each, behind `base.Method`."""
