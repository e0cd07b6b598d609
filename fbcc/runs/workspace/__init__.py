"""The commands that look at a whole workspace: status, results, clean and doctor."""
