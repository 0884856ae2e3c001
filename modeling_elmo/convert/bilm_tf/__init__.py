"""bilm-tf's checkpoints, which AllenNLP, NLPL and SeqVec also publish."""
