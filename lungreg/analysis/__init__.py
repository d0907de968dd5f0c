"""What is computed from a registered pair: ventilation, regions, dose and quality checks."""
