"""The commands, one module for each command or feature. `cli/root.py` lists them."""
