"""MRML nodes to the engine's values and back."""
