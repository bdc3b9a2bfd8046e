"""A Check from request to answer: the table of stages, then reserving, settling and explaining."""
