"""Every migration. What an earlier release stored is converted as it is read, so other code sees one format."""
