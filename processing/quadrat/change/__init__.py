"""Change detection, transitions and drift."""
