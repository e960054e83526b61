"""Reference data, pixel samples and per-polygon statistics."""
