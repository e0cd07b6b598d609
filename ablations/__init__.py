"""`fbcc ablate`: variants by seeds, their statistics, and reports."""
