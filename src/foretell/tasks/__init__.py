"""What can be learned. A task encodes records, owns its head, and returns summed losses."""
