"""The level driver and the continuous refinement; `tree` and `supervoxel` supply their stages."""
