"""Foretell in other libraries. Each module here is public, and needs its extra."""
