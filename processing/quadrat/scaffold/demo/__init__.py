"""A synthetic river valley with its STAC catalogue, field plots and recipe."""

from importlib.resources import files
from pathlib import Path

from quadrat.core.errors import StoreError
from quadrat.scaffold.demo.landscape import generate_cover_map, generate_plots
from quadrat.scaffold.demo.scenes import write_scenes
from quadrat.storage.store import open_store

DEMO_FILE_NAMES = ("recipe.yaml", "plots.gpkg", "catalog")
MARKER_FILE_NAME = "SYNTHETIC.txt"


def create_demo(directory: Path) -> Path:
    """Write the demo to `directory` and return its recipe's path. An existing demo is left unchanged."""
    recipe = directory / "recipe.yaml"
    if (directory / MARKER_FILE_NAME).exists():
        if recipe.exists():
            return recipe
    elif existing_names := [name for name in DEMO_FILE_NAMES if (directory / name).exists()]:
        raise StoreError(
            f"{directory} already has a {existing_names[0]} that is not the demo's. Give an empty or new directory."
        )
    store = open_store(directory)
    store.write(MARKER_FILE_NAME, b"Everything in this directory is generated. It shows no real place.\n")
    cover_map = generate_cover_map()
    write_scenes(cover_map, store.get_child("catalog"))
    generate_plots(cover_map).to_file(directory / "plots.gpkg", layer="plots")
    store.write(recipe.name, files(__name__).joinpath("recipe.yaml").read_bytes())
    return recipe
