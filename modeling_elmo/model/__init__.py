"""The files that are copied into every model folder, so that it loads without this package.

They must stay flat and import each other only as `from .sibling import name`, the one form that
transformers follows. A copy and the package can live in one process, so no file may test another
file's classes with `isinstance`.
"""
