"""Trained models as folders for other libraries."""
