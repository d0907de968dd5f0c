"""The checks that a job runs on its own result."""
