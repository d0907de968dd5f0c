"""`lungreg ventilation`."""
