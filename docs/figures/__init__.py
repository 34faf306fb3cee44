"""The manual's pictures. Each function draws the one of its name, from a simulated cube."""
