"""The Transformer and the packed batch that it reads."""
