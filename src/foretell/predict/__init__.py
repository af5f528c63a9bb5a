"""From a table to answers, with no PyTorch: rows to tokens, and an engine's logits to answers."""
