"""Judge a finder against a truth catalogue."""
