"""`lungreg batch`."""
