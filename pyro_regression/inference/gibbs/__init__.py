"""The sampler for priors that are Normal given their scales."""
