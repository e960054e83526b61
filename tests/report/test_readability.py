"""Long labels, many classes and scattered plots."""

from itertools import combinations
from xml.etree import ElementTree

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab

from quadrat.inference.legend import MapClass, choose_color
from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band
from quadrat.report.charts import ChartBar, draw_bar_chart
from quadrat.report.preview import write_preview
from testkit.rasters import make_grid


def test_long_labels_are_wrapped_and_stay_distinct():
    labels = [f"Land principally occupied by agriculture, with significant areas of {end}" for end in ("oak", "pine")]
    svg = ElementTree.fromstring(draw_bar_chart([ChartBar(label, 1) for label in labels], "ha"))
    lines = [text for text in svg.iterfind("{*}text") if text.get("text-anchor") == "end"]
    assert " ".join(line.text for line in lines) == " ".join(labels)
    assert np.diff([float(line.get("y")) for line in lines]).min() >= 15


def test_keywords_match_words_and_forty_classes_get_distinct_colors():
    assert choose_color("Salt marshes", []) == choose_color("marsh", []) != choose_color("Marshall", [])
    colors = []
    for label in [f"{word} {index}" for word in ("forest", "marsh", "pasture", "other") for index in range(10)]:
        colors.append(choose_color(label, colors))
    lab_colors = rgb2lab(np.array([to_rgb(color) for color in colors]))
    # About 2 is the smallest difference that can be seen.
    assert min(deltaE_ciede2000(*pair) for pair in combinations(lab_colors, 2)) > 5


def test_the_preview_of_scattered_plots_is_not_blank(tmp_path):
    corners = [(100, 7000), (3000, 300), (7900, 4100), (5200, 5200)]
    tiles = [(Window(row, column, 20, 20), np.ones((1, 20, 20), np.uint8)) for row, column in corners]
    write_cog(tmp_path / "map.tif", make_grid(8000, 8000, 1), [Band("class")], tiles, dtype="uint8", nodata=0)
    write_preview(tmp_path / "map.tif", [MapClass(1, "oak", "#ff0000")], tmp_path / "preview.png")
    pixels = np.asarray(Image.open(tmp_path / "preview.png").convert("RGB"))
    assert (pixels == (255, 0, 0)).all(axis=2).mean() > 0.15
