"""`fbcc bench`: the product's training step, timed beside a plain version of the same step."""
