"""Runs a Hub model as a teacher, and keeps its outputs on disk for a small ELMo to learn from."""
