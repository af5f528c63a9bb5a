"""For each task: from a user's data and options to a job for the loop, with tested defaults."""
