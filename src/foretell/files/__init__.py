"""Bytes to records, and records to files."""
