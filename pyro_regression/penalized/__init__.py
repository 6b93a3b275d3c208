"""The MAP over a grid of penalties, and its error on held-out rows."""
