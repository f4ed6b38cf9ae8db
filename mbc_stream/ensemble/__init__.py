"""The stacked ensemble: learned exponents on the network's factors, plus base scorers that score each class value."""
