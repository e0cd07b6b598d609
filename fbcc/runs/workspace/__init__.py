"""The commands that look at a whole workspace: status, results and clean."""
