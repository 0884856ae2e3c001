"""Training a task head on labelled files."""
