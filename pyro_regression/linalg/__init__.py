"""Linear algebra and quadrature, which know nothing of regression."""
