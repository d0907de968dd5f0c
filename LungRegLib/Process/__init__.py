"""The worker process, its packages, and what passes between it and the application."""
