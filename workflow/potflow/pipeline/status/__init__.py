"""`potflow status`: how far each run is, read from its files without disturbing it."""
