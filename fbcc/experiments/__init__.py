"""What searches and studies share: their plan, running many runs, shared prefixes and the dry run."""
