"""Which entry of a user's catalogue each source is."""
