"""The model and its tokenizer. Every other file here is saved beside a model's weights.

`auto_classes.py` says in which order to read them. They must stay in one flat folder and import
each other only as `from .sibling import name`, which is the one form that transformers follows.
A saved copy and the package can live in one process, so `isinstance` cannot recognise a class of
another file.
"""
