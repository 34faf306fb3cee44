"""Whole searches, composed from the operations."""
