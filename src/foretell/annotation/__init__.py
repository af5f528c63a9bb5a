"""Getting labels: which rows to ask for, and the page on which a person gives them."""
