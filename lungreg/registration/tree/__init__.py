"""Registration by exact min-sum on a minimum spanning tree (Heinrich et al., 2013)."""
