"""Features along the time axis of a series: `op: interpolate` and `op: temporal`."""
