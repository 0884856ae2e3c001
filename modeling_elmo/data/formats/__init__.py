"""Readers of text, one file a format. `sentence_files.py` chooses among them."""
