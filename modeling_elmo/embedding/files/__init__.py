"""Embedding files, and writing them so that a killed run can go on."""
