"""Prompts and replies: a language model that learns only what the assistant says."""
