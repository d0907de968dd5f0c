"""The stages of the supervoxel graph-cut method (Szmul et al., 2016). docs/supervoxel-method.md gives the reading."""
