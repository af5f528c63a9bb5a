"""Scoring and sampling text with a trained Transformer."""
