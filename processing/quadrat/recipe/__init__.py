"""The recipe: frozen, checked settings, one module for each part."""
