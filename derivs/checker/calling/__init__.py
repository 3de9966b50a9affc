"""The claim as a function of one flat vector. Only this package calls user code."""
