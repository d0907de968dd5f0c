"""What is computed from one scan: lung masks and descriptors."""
