"""A model behind HTTP. `batching.py` answers a request, and `requests.py` says what one may be."""
