"""A pretraining corpus: its sources, its cache on disk, its vocabulary and its batches."""
