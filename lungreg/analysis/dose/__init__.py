"""Dose to the lungs."""
