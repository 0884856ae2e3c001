"""Readers of labelled examples. `task_files.py` chooses among them."""
