"""One reader for each text format. `sentence_files.py` chooses among them."""
