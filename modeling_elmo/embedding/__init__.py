"""Turns sentences into arrays of vectors, in memory or in files."""
