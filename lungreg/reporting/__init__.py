"""Pictures and the printable report."""
