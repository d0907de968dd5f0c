"""`lungreg register`."""
