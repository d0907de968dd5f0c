"""Volumes and fields in patient space: resample, compose, invert, Jacobian."""
