"""The stages of the optical finder."""
