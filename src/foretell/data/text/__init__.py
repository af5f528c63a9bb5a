"""Texts and pairs of texts, with their classes or numbers."""
