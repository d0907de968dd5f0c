"""A generated breathing thorax whose motion and ventilation are known, for the demo and for tests."""

from lungreg.phantom.thorax import Thorax, breathing_thorax

__all__ = ["Thorax", "breathing_thorax"]
