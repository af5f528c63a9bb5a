"""Users' files, from bytes to records and tokens."""
