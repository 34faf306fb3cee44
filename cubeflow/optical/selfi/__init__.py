"""SELFI's finder: the max-test and a marked point process."""
