"""`fbcc tune`: search with Ray Tune and Optuna, rerun the best on fresh seeds, select, and register."""
