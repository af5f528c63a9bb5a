"""A Transformer with its tokenizer, and the published models that it can be loaded from."""
