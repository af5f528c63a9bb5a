"""Metrics and their intervals, on NumPy arrays."""
