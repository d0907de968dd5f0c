"""Ventilation maps from a registered pair."""
