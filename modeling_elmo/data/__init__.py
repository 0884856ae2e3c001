"""Reading corpora, building vocabularies and cutting text into batches."""
