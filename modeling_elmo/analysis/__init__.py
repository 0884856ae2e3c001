"""Seeing what the layers know. These files need the analysis extra."""
