"""The background of a radio cube: all that is neither a source nor noise."""
