"""Limits far above real use, so that a slip is refused at once instead of running for days."""

MAX_RECIPE_BYTES = 1_000_000
MAX_RECIPE_VALUES = 200_000
MAX_GRID_PIXELS = 10**11
MAX_WINDOW = 255
MAX_SPLITS = 10_000
MAX_CLASSES = 254
MAX_BANDS = 20_000
MAX_REFERENCE_FEATURES = 5_000_000
MAX_ITEMS = 20_000
