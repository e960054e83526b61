"""Error types, size limits and text formatting."""
