"""Where work runs: threads or a cluster, what stays in memory, and progress."""
