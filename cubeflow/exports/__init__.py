"""Catalogues in other programs' formats."""
