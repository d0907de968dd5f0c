"""The release number, for the wheel, the extension and every result."""

VERSION = "0.1.0"
