"""The HTML report, the preview and the viewer, built from a stored run."""
