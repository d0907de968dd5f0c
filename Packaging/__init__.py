"""The extension as Slicer installs it."""
