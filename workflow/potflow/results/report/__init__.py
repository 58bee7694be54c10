"""One page for all runs, which needs no other file and no network."""
