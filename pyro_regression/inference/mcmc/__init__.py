"""The correction: Hamiltonian Monte Carlo in coordinates that the guide has whitened."""
