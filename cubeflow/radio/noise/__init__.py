"""The noise of a radio cube."""
