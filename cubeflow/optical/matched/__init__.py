"""The default optical finder: a bank of matched filters."""
