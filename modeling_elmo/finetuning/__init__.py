"""Trains a task head on labelled files."""
