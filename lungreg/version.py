"""The release number, for the wheel, the extension and every result."""

VERSION = "0.2.0"
