"""The run folder: its schema, its migrations, and writing it safely."""
