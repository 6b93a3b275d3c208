"""A fit in other forms: the groups of ArviZ, and saved files."""
