"""Independent estimates of a derivative, each with an error bound."""
