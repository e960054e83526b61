import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from PIL import Image

from quadrat.inference.legend import MapClass
from quadrat.report.preview import MARGIN, MAX_SIDE_PIXELS, write_preview, write_value_preview
from quadrat.report.svg_canvas import compute_ticks
from testkit.rasters import make_grid, write_raster


@pytest.mark.parametrize("integer_ticks", [False, True])
def test_ticks_equal_those_of_matplotlib(integer_ticks):
    rng = np.random.default_rng(0)
    locator = MaxNLocator(7, steps=[1, 2, 5, 10], integer=integer_ticks)
    for _ in range(200):
        bounds = rng.choice(60, 2, replace=False) if integer_ticks else rng.normal(size=2) * 10.0 ** rng.integers(-4, 6)
        low, high = sorted(bounds.tolist())
        assert compute_ticks(low, high, integer_ticks) == pytest.approx(locator.tick_values(low, high), abs=1e-12)


def test_preview_legend_shows_every_class(tmp_path):
    write_raster(tmp_path / "map.tif", np.tri(40, 60, dtype=np.uint8), make_grid(40, 60), nodata=0)
    legend = [MapClass(code, f"Łąka $x^{code}$ " * (code % 4 + 1), f"#c8{code:02x}00") for code in range(1, 41)]
    write_preview(tmp_path / "map.tif", legend, tmp_path / "preview.png")
    image = Image.open(tmp_path / "preview.png")
    legend_image = image.crop((MARGIN + MAX_SIDE_PIXELS, 0, *image.size))
    assert {color for _, color in legend_image.getcolors(2**16)} >= {entry.rgba[:3] for entry in legend}
    assert image.getpixel((MARGIN, MARGIN)) == legend[0].rgba[:3]


def test_value_preview_clips_to_value_range_and_leaves_nan_white(tmp_path):
    values = np.array([[-5, 15, 99, np.nan]], np.float32)
    write_raster(tmp_path / "map.tif", values, make_grid(1, 4), nodata=np.nan)
    write_value_preview(tmp_path / "map.tif", "biomass", (10, 20), tmp_path / "preview.png")
    colors = np.asarray(Image.open(tmp_path / "preview.png"))[MARGIN, MARGIN + np.arange(4) * MAX_SIDE_PIXELS // 4]
    assert colors == pytest.approx(255 * np.vstack([colormaps["viridis"]([0, 0.5, 1.0])[:, :3], [1, 1, 1]]), abs=1)
