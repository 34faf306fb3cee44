"""The classifier and the regressor, and their shipped weights."""
