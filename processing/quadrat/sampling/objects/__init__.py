"""The objects that a zonal unit classifies: the polygons of a file or of the reference, and segments."""
