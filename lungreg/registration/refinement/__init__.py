"""The continuous refinement, which takes either method from the nearest label to a fraction of a voxel."""
