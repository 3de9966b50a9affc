"""Record the custom rules that a program differentiates, and check them at the recorded arguments.

Nothing here imports JAX or PyTorch before the program does, since a script may configure them first.
"""
