import numpy as np
import pytest
from scipy import ndimage

from quadrat.change.detection import detect_change
from quadrat.change.snapshot import BandScale, ImagerySnapshot
from quadrat.change.transitions import CHANGED, UNCERTAIN, UNCHANGED, compare_maps
from quadrat.raster.grid import Window
from quadrat.raster.tiles import MAP_NODATA, ClassMap
from tests.change.simulation import write_tiles

RNG = np.random.default_rng(0)
SCENE = 110 + 250 * ndimage.gaussian_filter(RNG.normal(size=(3, 150, 150)), (0, 4, 4))
NOISE = RNG.normal(0, 1.5, SCENE.shape)


def find_changed_pixels(workspace, before, after, size=64):
    scales = {f"img.b{index}": BandScale(0, 1, None) for index in range(len(before))}
    blank = np.zeros_like(before[:1])
    baseline = write_tiles(workspace, size, classes=blank, agreement=blank, appearance=before)
    current = write_tiles(workspace, size, appearance=after)
    snapshots = (ImagerySnapshot(tiles, dict.fromkeys(scales, (0, 0, 0)), scales) for tiles in (baseline, current))
    detection = detect_change(*snapshots, False, workspace.runner)
    return detection and detection.tiles.read("altered", Window.from_grid(current.grid))[0]


@pytest.mark.parametrize("rows", [10, 55])
def test_change_is_detected_under_another_gain_offset_and_band_mixing(workspace, rows):
    later = np.tensordot([[1.2, 0.1, 0], [0, 0.8, 0.2], [0.1, 0, 0.9]], SCENE, 1) - 20 + NOISE
    later[0, :rows] += 40
    change_mask = find_changed_pixels(workspace, SCENE, later)
    assert change_mask[:rows].mean() > 0.99
    assert change_mask[rows:].mean() < 0.001
    assert np.array_equal(change_mask, find_changed_pixels(workspace, SCENE, later, size=32))


@pytest.mark.parametrize("rows", [90, 135])
def test_a_uniform_majority_is_not_taken_for_the_unchanged_area(workspace, rows):
    later = 1.2 * SCENE - 20
    later[:, :rows] = np.array([60, 40, 20])[:, None, None]
    changed = find_changed_pixels(workspace, SCENE, later + NOISE)
    assert changed[:rows].mean() > 0.99
    assert changed[rows:].mean() < 0.002


def test_subpixel_misregistration_is_not_change(workspace):
    before, after = SCENE.copy(), SCENE + NOISE
    before[:, :, 70] += 80
    after[:, :, 70:72] += 40
    assert find_changed_pixels(workspace, before, after).mean() < 0.001


def test_copy_is_unchanged_and_a_gap_is_nodata(workspace):
    clouded = SCENE.copy()
    clouded[1, :20] = MAP_NODATA
    change_mask = find_changed_pixels(workspace, SCENE, clouded)
    assert (change_mask[:20] == MAP_NODATA).all()
    assert not change_mask[20:].any()
    assert find_changed_pixels(workspace, SCENE, np.full_like(SCENE, MAP_NODATA)) is None


def test_change_needs_the_imagery_and_the_votes(workspace):
    cases = [
        # Earlier class and agreement, later class and agreement, altered, and the status.
        (0, 100, 1, 20, 1, UNCHANGED),
        (0, 60, 0, 60, 1, CHANGED),
        (0, 50, 0, 100, 1, UNCERTAIN),
        (0, 100, 0, 50, 1, UNCERTAIN),
        (0, 100, 0, 100, 0, UNCERTAIN),
        (0, 90, 0, 90, MAP_NODATA, CHANGED),
        (0, 80, 0, 100, MAP_NODATA, UNCERTAIN),
        (2, 100, 0, 100, 1, UNCERTAIN),
        (0, 100, 2, 100, 1, UNCERTAIN),
        (MAP_NODATA, MAP_NODATA, 0, 100, MAP_NODATA, MAP_NODATA),
    ]
    old, old_votes, new, new_votes, imagery, status = np.array(cases).T[:, None, None]
    evidence = write_tiles(workspace, classes=old, agreement=old_votes, altered=imagery, converted=0 * old)
    before = ClassMap(evidence, ["a", "b", "gone"])
    after = ClassMap(write_tiles(workspace, classes=new, agreement=new_votes), ["b", "a", "new"])
    status_tiles, table = compare_maps(before, after, workspace.runner)
    assert np.array_equal(status_tiles.read("change", Window.from_grid(status_tiles.grid)), status)
    changed = table[table["status"] == CHANGED]
    assert changed.to_numpy().tolist() == [["a", "b", CHANGED, pytest.approx(0.02, rel=1e-3)]]
