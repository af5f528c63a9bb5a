"""A model's weights: saving them in a run folder, and loading them from any folder."""
