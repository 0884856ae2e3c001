"""ELMoForManyLangs' checkpoints."""
