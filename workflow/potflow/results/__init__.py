"""Metrics, provenance and the report."""
