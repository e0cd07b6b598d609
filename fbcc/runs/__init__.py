"""One run: its settings, checks, execution and progress."""
