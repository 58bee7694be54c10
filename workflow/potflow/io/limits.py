"""Bounds far above real use. Past one, a file is refused before anything large is allocated."""

MAX_ATOMS = 10_000_000
MAX_LINE_BYTES = 16 << 20
MAX_NESTING = 4
MAX_NEIGHBOURS = 5_000
