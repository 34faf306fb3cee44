"""A whole search: its settings, its result and its folder."""
