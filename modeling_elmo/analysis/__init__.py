"""Tools that show what each layer has learned. They need the `analysis` extra."""
