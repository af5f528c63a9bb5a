"""Tagging: a label for each character or word."""
