"""Uses the language model to generate text, score it, and fill in words."""
