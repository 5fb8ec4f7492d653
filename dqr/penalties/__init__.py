"""Penalties. They act on vectors of coefficients, on the client."""
