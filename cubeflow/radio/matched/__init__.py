"""The default radio finder: a bank of matched filters."""
