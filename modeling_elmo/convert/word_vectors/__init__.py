"""Turns a vector file, a spaCy model or a Hub model into the table that an ELMo keeps."""
