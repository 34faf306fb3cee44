"""The noise of an optical cube."""
