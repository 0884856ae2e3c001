"""Pretraining the biLM."""
