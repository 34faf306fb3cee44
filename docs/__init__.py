"""What builds the manual: its settings, its generated reference and its pictures."""
