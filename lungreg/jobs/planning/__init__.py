"""From a map to functional lung and dose."""
