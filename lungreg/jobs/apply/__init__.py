"""`lungreg apply`."""
