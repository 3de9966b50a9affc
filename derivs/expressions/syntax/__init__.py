"""From the text of a formula to its tree: characters, tokens, grammar, and printing back."""
