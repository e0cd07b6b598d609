"""One file per method, each behind `base.Method`."""
