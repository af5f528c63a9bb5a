"""A model behind HTTP. `batching.py` runs it, and `requests.py` says what a request may be."""
