"""From tables to each task's records, and how those are split."""
