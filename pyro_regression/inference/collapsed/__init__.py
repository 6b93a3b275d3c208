"""Group effects are integrated out, given θ. That leaves a few hyperparameters to climb over and to draw."""
