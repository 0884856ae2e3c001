"""Writes embedding files in such a way that an interrupted run can be resumed."""
