"""Pictures of a result: plots, displays for Jupyter, and the HTML report."""
