"""Splitting points into groups, and judging a split without labels."""
