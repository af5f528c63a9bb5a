"""Questions about a model and its data: wrong labels, what to label next, why, and which."""
