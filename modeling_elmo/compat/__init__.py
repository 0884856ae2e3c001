"""The interfaces of other ELMo tools, on this package's model."""
