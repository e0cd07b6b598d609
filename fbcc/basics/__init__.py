"""Utilities that any module may use: errors, seeds, operations between workers, and the version."""
