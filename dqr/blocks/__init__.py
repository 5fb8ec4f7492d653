"""Rows of a design matrix, and the products that passes take of them."""
