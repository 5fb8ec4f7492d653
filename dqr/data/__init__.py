"""Any input, turned into aligned and checked blocks."""
