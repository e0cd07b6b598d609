"""What methods are built from, besides networks and losses."""
