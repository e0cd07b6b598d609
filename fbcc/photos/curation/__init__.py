"""The changes that a user makes to a model's clusters."""
