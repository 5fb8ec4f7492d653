"""Standard errors, intervals and tests for a finished fit."""
