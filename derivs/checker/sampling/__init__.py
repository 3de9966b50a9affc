"""Where inputs come from: values around an example, branch conditions, and Hypothesis strategies."""
