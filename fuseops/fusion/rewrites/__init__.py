"""The graph-to-graph passes that run before the partition."""
