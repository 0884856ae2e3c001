"""Checkpoints in the formats of other ELMo tools."""
