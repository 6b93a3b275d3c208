"""Plots of a fit. Each draws on `ax`, or on a new figure, and returns the axes."""
