"""Distilling: a small, quick student learns to answer as a trained run does."""
