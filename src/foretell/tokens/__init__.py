"""Tokenizers, and the templates that lay texts out for a model."""
