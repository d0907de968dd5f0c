"""The level driver and the continuous finish; `tree` and `supervoxel` supply their stages."""
