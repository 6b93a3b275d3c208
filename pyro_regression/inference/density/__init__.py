"""The log density of a model and its rows over (b, θ), and its expansion under a guide."""
