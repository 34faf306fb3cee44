"""Which line a radio source shows, and the same galaxy in another line."""
