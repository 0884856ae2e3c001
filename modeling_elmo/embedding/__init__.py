"""Sentences to arrays, in memory or in files."""
