"""Judge a catalogue against a truth."""
