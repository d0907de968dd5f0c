"""`lungreg export`."""
