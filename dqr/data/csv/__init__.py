"""CSV is parsed once, into temporary Parquet that all passes read."""
