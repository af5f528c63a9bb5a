"""Tagged words and characters, and entities as spans."""
