"""The language model as a tool: writing, scoring and filling in words."""
