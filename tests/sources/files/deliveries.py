"""Small deliveries in their suppliers' layouts, all of one site with known reflectance and a cloud along its top."""

import json
import math
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from rasterio.enums import ColorInterp

from testkit.rasters import make_grid, write_raster

SITE_METRES, CELL_METRES, CLOUD_METRES = 1080, 180, 60
X0, Y0 = 500_000, 5_800_000
LABELS = ("forest", "meadow", "water")
SPECTRA = {
    "blue": (0.02, 0.04, 0.05),
    "green": (0.05, 0.09, 0.04),
    "red": (0.03, 0.08, 0.02),
    "rededge": (0.15, 0.20, 0.02),
    "nir": (0.30, 0.42, 0.01),
    "other": (0.12, 0.22, 0.01),
}
LOSSLESS_JP2_PROFILE = {"driver": "JP2OpenJPEG", "QUALITY": 100, "REVERSIBLE": "YES"}
SENTINEL_2_BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12")
SENTINEL_2_NAMES = {"B02": "blue", "B03": "green", "B04": "red", "B08": "nir"}
LANDSAT_NAMES = {2: "blue", 3: "green", 4: "red", 5: "nir"}


def get_classes(resolution):
    cells = np.arange(SITE_METRES // resolution) * resolution // CELL_METRES
    return np.add.outer(cells, cells) % 3


def get_cloud_mask(resolution, buffer_metres=0):
    return np.indices(get_classes(resolution).shape)[0] * resolution < CLOUD_METRES + buffer_metres


def get_reflectance(name, resolution):
    """The noise depends on the band and the resolution, so it identifies the file that was read."""
    classes = get_classes(resolution)
    noise = np.random.default_rng([resolution, *name.encode()]).integers(0, 80, classes.shape) / 1e4
    return np.array(SPECTRA.get(name, SPECTRA["other"]))[classes] + noise


def write_file(path, values, resolution, dtype="uint16", **profile):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    values = np.asarray(values) if "float" in dtype else np.round(np.asarray(values, float))
    return write_raster(path, values.astype(dtype), make_grid(*values.shape[-2:], resolution), **profile)


def write_plots(path):
    cells = np.argwhere(np.ones((SITE_METRES // CELL_METRES,) * 2))
    centres = shapely.points(X0 + (cells[:, 1] + 0.5) * CELL_METRES, Y0 - (cells[:, 0] + 0.5) * CELL_METRES)
    labels = np.array(LABELS)[cells.sum(axis=1) % 3]
    gpd.GeoDataFrame({"cover": labels}, geometry=shapely.buffer(centres, 30), crs=32633).to_file(path)


def pack_directory(directory, archive_format):
    """Replace `directory` with its archive. A .SAFE is packed whole, and other deliveries without their directory."""
    root, base = (directory.parent, directory.name) if directory.suffix == ".SAFE" else (directory, ".")
    archive = shutil.make_archive(str(directory), archive_format, root, base)
    shutil.rmtree(directory)
    return Path(archive)


def write_safe(directory, level="2A", day="20230601", baseline="0509"):
    """Give each band a different offset, so that a wrong `band_id` changes the values."""
    product = directory / f"S2B_MSIL{level}_{day}T100559_N{baseline}_R022_T33UWT_{day}T130000.SAFE"
    granule, scene = product / f"GRANULE/L{level}_T33UWT_A032500_{day}T100600", f"T33UWT_{day}T100559"
    offsets = {band: (1000 + 10 * index) * (baseline >= "0400") for index, band in enumerate(SENTINEL_2_BANDS)}
    for band, offset in offsets.items():
        native = 10 if band in SENTINEL_2_NAMES else 60 if band in ("B01", "B09", "B10") else 20
        paths = {native: f"{scene}_{band}.jp2"}
        if level == "2A":
            resolutions = {"B08": [10], "B10": []}.get(band, [size for size in (10, 20, 60) if size >= native])
            paths = {size: f"R{size}m/{scene}_{band}_{size}m.jp2" for size in resolutions}
        for size, path in paths.items():
            values = get_reflectance(SENTINEL_2_NAMES.get(band, band), size) * 1e4 + offset
            write_file(granule / "IMG_DATA" / path, values, size, **LOSSLESS_JP2_PROFILE)
    preview = np.ones((3, 18, 18))
    write_file(granule / f"QI_DATA/{scene}_PVI.jp2", preview, 60, "uint8", **LOSSLESS_JP2_PROFILE)
    write_file(granule / "QI_DATA/MSK_DETFOO_B04.jp2", preview[0], 60, "uint8", **LOSSLESS_JP2_PROFILE)
    cloud = get_cloud_mask(60)
    if level == "2A":
        write_file(granule / f"IMG_DATA/R60m/{scene}_TCI_60m.jp2", preview, 60, "uint8", **LOSSLESS_JP2_PROFILE)
        write_file(granule / f"IMG_DATA/R60m/{scene}_AOT_60m.jp2", preview[0], 60, **LOSSLESS_JP2_PROFILE)
        write_file(
            granule / f"IMG_DATA/R20m/{scene}_SCL_20m.jp2",
            4 + 5 * get_cloud_mask(20),
            20,
            "uint8",
            **LOSSLESS_JP2_PROFILE,
        )
    elif baseline >= "0400":
        is_left = np.indices(cloud.shape)[1] < 9
        flags = [cloud & is_left, cloud & ~is_left, ~cloud]
        write_file(granule / "QI_DATA/MSK_CLASSI_B00.jp2", flags, 60, "uint8", **LOSSLESS_JP2_PROFILE)
    else:
        ring = shapely.box(X0, Y0 - CLOUD_METRES, X0 + SITE_METRES, Y0).exterior.coords
        (granule / "QI_DATA/MSK_CLOUDS_B00.gml").write_text(
            '<Mask xmlns:gml="http://www.opengis.net/gml/3.2"><gml:Polygon><gml:exterior><gml:LinearRing>'
            f'<gml:posList srsDimension="2">{" ".join(f"{x} {y}" for x, y in ring)}</gml:posList>'
            "</gml:LinearRing></gml:exterior></gml:Polygon></Mask>"
        )
    prefix, tag = ("BOA_", "BOA_ADD_OFFSET") if level == "2A" else ("", "RADIO_ADD_OFFSET")
    entries = [f'<{tag} band_id="{index}">-{value}</{tag}>' for index, value in enumerate(offsets.values()) if value]
    (product / f"MTD_MSIL{level}.xml").write_text(
        f'<n1:User_Product xmlns:n1="urn:product"><{prefix}QUANTIFICATION_VALUE unit="none">10000'
        f"</{prefix}QUANTIFICATION_VALUE>{''.join(entries)}</n1:User_Product>"
    )
    return product


def write_landsat(directory, level="L2SP", day="20230601"):
    scene = f"LC09_{level}_190024_{day}_20231207_02_T1"
    stem = directory / scene / scene
    write_file(f"{stem}_QA_PIXEL.TIF", np.where(get_cloud_mask(30), 22280, 21824), 30)
    for number in range(1, 8):
        reflectance = get_reflectance(LANDSAT_NAMES.get(number, str(number)), 30)
        if level == "L2SP":
            write_file(f"{stem}_SR_B{number}.TIF", (reflectance + 0.2) / 2.75e-5, 30)
        else:
            write_file(f"{stem}_B{number}.TIF", (reflectance * math.sin(math.radians(55)) + 0.1) / 2e-5, 30)
    suffixes = "ST_B10 ST_QA ST_EMIS SR_QA_AEROSOL QA_RADSAT" if level == "L2SP" else "SZA VAA QA_RADSAT"
    for suffix in suffixes.split():
        write_file(f"{stem}_{suffix}.TIF", np.full((36, 36), 44000), 30)
    factors = (f"REFLECTANCE_MULT_BAND_{n} = 2.0000E-05\nREFLECTANCE_ADD_BAND_{n} = -0.100000\n" for n in range(1, 8))
    Path(f"{stem}_MTL.txt").write_text("SUN_ELEVATION = 55.00000000\n" + "".join(factors))
    return stem.parent


def write_hls(directory, product="L30"):
    scene = f"HLS.{product}.T33UWT.2023152T100000.v2.0"
    names = {"B02": "blue", "B03": "green", "B04": "red", "B05": "nir" if product == "L30" else "B05"}
    for band, name in (names | ({"B08": "nir"} if product == "S30" else {})).items():
        write_file(directory / scene / f"{scene}.{band}.tif", get_reflectance(name, 30) * 1e4, 30, "int16")
    write_file(directory / scene / f"{scene}.Fmask.tif", 2 * get_cloud_mask(30), 30, "uint8", nodata=255)
    write_file(directory / scene / f"{scene}.SZA.tif", np.full((36, 36), 3500), 30)
    return directory / scene


def write_planet(directory, image="3B_AnalyticMS_SR_harmonized_clip_file_format", mask="3B_udm2_clip_file_format"):
    stem = directory / "order/PSScene/20230601_093015_12_2478"
    bands = [get_reflectance(name, 12) * 1e4 for name in ("blue", "green", "red", "nir")]
    write_file(f"{stem}_{image}.tif", bands, 12)
    write_file(f"{stem}_{mask}.tif", [~get_cloud_mask(12), *[get_cloud_mask(12)] * 7], 12, "uint8")
    annotations = {"planet/bundle_type": "analytic_sr_udm2"}
    (directory / "order/manifest.json").write_text(json.dumps({"files": [{"annotations": annotations}]}))
    return directory / "order"


def write_with_alpha(path, bands, dtype, names=()):
    with rasterio.open(write_file(path, [*bands, 255 * ~get_cloud_mask(12)], 12, dtype, names=names), "r+") as dataset:
        dataset.colorinterp = [*dataset.colorinterp[:-1], ColorInterp.alpha]
        dataset.update_tags(TIFFTAG_DATETIME="2023:06:01 09:30:00+00:00")


def write_pix4d(directory):
    project = directory / "meadow_2023-06-01"
    for label in ("blue", "green", "red", "red edge", "nir"):
        values = np.where(get_cloud_mask(12), -10000, get_reflectance(label.replace(" ", ""), 12))
        stem = f"meadow_transparent_reflectance_{label}"
        write_file(project / f"4_index/reflectance/{stem}.tif", values, 12, "float32", nodata=-10000)
        write_file(project / f"4_index/reflectance/tiles/{stem}_1_1.tif", values[:45], 12, "float32", nodata=-10000)
        mosaic = project / f"3_dsm_ortho/2_mosaic/meadow_transparent_mosaic_{label}.tif"
        write_with_alpha(mosaic, [values.clip(0) * 5e4], "uint16")
    heights = 100 + 30 * get_reflectance("height", 12)
    for path in ("3_dsm_ortho/1_dsm/meadow_dsm", "4_index/indices/ndvi/meadow_index_ndvi", "1_initial/report/preview"):
        write_file(project / f"{path}.tif", heights, 12, "float32")
    return project


def write_odm(directory):
    project = directory / "flight"
    names = ["Red", "Green", "Blue", "NIR", "RedEdge"]
    bands = [get_reflectance(name.lower(), 12) for name in names]
    for name in ("odm_orthophoto", "odm_orthophoto.original"):
        write_with_alpha(project / f"odm_orthophoto/{name}.tif", bands, "float32", names)
    for name in ("dsm", "dsm.original", "dtm"):
        write_file(project / f"odm_dem/{name}.tif", 100 + 30 * get_reflectance(name, 12), 12, "float32")
    return project


DELIVERIES = {
    "sentinel_2_l2a": (write_safe, 10, "zip"),
    "sentinel_2_l1c": (lambda directory: write_safe(directory, "1C"), 10, "zip"),
    "landsat_l2": (write_landsat, 30, "tar"),
    "landsat_l1": (lambda directory: write_landsat(directory, "L1TP"), 30, "gztar"),
    "hls": (write_hls, 30, "gztar"),
    "planet": (write_planet, 12, "zip"),
    "pix4d": (write_pix4d, 12, "zip"),
    "odm": (write_odm, 12, "zip"),
}
"""The writer, the finest resolution and an archive format of each."""


def write_delivery(name, directory, is_archive):
    write, _, archive_format = DELIVERIES[name]
    return pack_directory(write(directory), archive_format) if is_archive else write(directory)
