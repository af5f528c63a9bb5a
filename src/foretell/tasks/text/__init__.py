"""Classification and regression: one target for a text or a pair."""
