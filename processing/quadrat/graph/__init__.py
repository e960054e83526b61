"""From a recipe to its layers."""
