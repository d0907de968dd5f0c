"""`lungreg phases`."""
