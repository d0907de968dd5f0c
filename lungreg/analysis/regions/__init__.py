"""Figures by lung, third and lobe."""
