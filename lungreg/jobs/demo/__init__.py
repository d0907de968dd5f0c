"""`lungreg demo`."""
