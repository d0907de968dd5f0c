"""What the jobs give, and the folders that hold it."""
