"""What follows a search: forced photometry, completeness and scoring."""
