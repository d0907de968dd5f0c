"""The logic's calls for single jobs, each with the nodes that it makes."""
