"""The assigner `memory`, and the clustering of the cells that it remembers."""
