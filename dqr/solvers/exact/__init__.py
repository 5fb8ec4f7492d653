"""The exact solver, for the check loss with or without a penalty. Start with `solver.py`."""
