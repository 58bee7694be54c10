"""From DFT data to a tested neural-network potential."""

__version__ = "0.1.0"
