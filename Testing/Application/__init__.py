"""Tests in the Slicer application itself. `make test-application` runs them; see docs/slicer.md."""
