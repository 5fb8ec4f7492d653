"""What runs on a block. Each function is written once, for any array library."""
