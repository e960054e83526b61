"""`quadrat init`: a commented recipe, generated from the user's files.

`file_discovery` classifies the files, and `rasters`, `catalogs` and `plots` build the sources and the reference.
`scenario_proposal` adds features and scenarios, and `generation` writes the recipe with `yaml_formatter`.
"""

from quadrat.scaffold.generation import scaffold_recipe

__all__ = ["scaffold_recipe"]
