"""Variational inference: find the best guide, and check it."""
