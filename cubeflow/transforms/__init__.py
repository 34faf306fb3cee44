"""Lazy operations that suit any cube."""
