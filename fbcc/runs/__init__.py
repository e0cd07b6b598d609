"""One run and many: their settings, checks, execution, shared prefixes and results."""
