"""The weights of AllenNLP's PyTorch modules."""
