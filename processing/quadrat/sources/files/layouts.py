"""The file layout of each supplier's delivery, as data. `path`, `init` and `ingest` share these tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from quadrat.sources.files import radiometry
from quadrat.sources.files.radiometry import CalibrationInput, RadiometricCalibration
from quadrat.sources.sensors import (
    HLS_L30,
    HLS_S30,
    LANDSAT_4_7,
    LANDSAT_8_9,
    REFLECTANCE_SCALING,
    SENTINEL_2,
    CloudMaskType,
    SensorProduct,
)


@dataclass(frozen=True, eq=False)
class DeliveryLayout:
    name: str
    """The source's name in a generated recipe."""
    product: SensorProduct
    pattern: str
    """Matches the end of an image's path. `scene` is common to a scene's files. `band`, `resolution` (in metres),
    `time`, `project` and `tools` (suffixes that the mask and metadata may lack) are optional."""
    time_format: str = ""
    """Of the group `time`. Without it, the date is parsed from the path."""
    time_tag: str = ""
    """The raster tag with the acquisition time."""
    masks: Sequence[tuple[str, CloudMaskType]] = ()
    """Path templates relative to the image's directory, in order of preference."""
    metadata: Sequence[str] = ()
    """Path templates, as for `masks`."""
    calibrate: Callable[[CalibrationInput], RadiometricCalibration | None] | None = None
    """Default: the product's fixed scaling, if any."""
    metadata_pattern: str = ""
    """What the metadata must contain, where the name alone does not identify the sensor."""
    requires_mask: bool = False
    """Whether the name alone is too common to identify the product."""
    rank: int = 0
    """Among a scene's products, the lowest rank is read."""

    @property
    def is_satellite(self) -> bool:
        return self.product.sensor_name != "drone"


SENTINEL_2_SCENE_PATTERN = r"(?P<scene>(L2A_)?T\d\d[A-Z]{3}_(?P<time>\d{8}T\d{6}))_(?P<band>B(0\d|1[012]|8A))"
LANDSAT_SCENE_PATTERN = r"(?P<scene>L[COTE]0[%s]_(%s)_\d{6}_(?P<time>\d{8})_\d{8}_02(_\w\w)??)_%s(?P<band>B\d+)\.\w+"
HLS_SCENE_PATTERN = (
    r"(?P<scene>HLS\.%s30\.T\w{5}\.(?P<time>\d{7}T\d{6})\.v2\.\d)\.(?P<band>B\d[\dA])(?P<tools>\.\w+)?\.tif"
)
PLANET_SCENE_PATTERN = (
    r"(?P<scene>[^/]*?((?P<time>\d{8}_\d{6})_[^/]+)?_3[AB]|[^/]+_\d{4}-\d\d-\d\d_\w{4}(?=_BGRN))_(BGRN_)?"
)
PLANET_MASKS: Sequence[tuple[str, CloudMaskType]] = (
    ("{scene}_udm2{tools}.tif", "udm2"),
    ("{scene}_AnalyticMS_DN_udm{tools}.tif", "udm"),
    ("{scene}_Analytic_DN_udm{tools}.tif", "udm"),
    ("{scene}_BGRN_DN_udm{tools}.tif", "udm"),
)
PLANET_RADIANCE = SensorProduct("PlanetScope top-of-atmosphere reflectance", "planetscope")
PLANET_SURFACE = SensorProduct("PlanetScope surface reflectance", "planetscope", scaling=REFLECTANCE_SCALING)
WORLDVIEW = SensorProduct("WorldView", "worldview")
WORLDVIEW_METADATA = ("{scene}{order}.IMD", "{scene}{order}.imd")


def _define_landsat(product: SensorProduct, satellite_numbers: str) -> tuple[DeliveryLayout, DeliveryLayout]:
    """Return the Level-2 layout, which includes U.S. Analysis Ready Data, and the Level-1 layout."""
    masks = [(f"{{scene}}_QA_PIXEL.{extension}", product.mask_type or "qa_pixel") for extension in ("TIF", "tif")]
    return (
        DeliveryLayout(
            "landsat",
            product,
            LANDSAT_SCENE_PATTERN % (satellite_numbers, r"L2\w\w|CU|AK|HI", "S[RT]_"),
            "%Y%m%d",
            masks=masks,
        ),
        DeliveryLayout(
            "landsat",
            SensorProduct(product.title.replace("L2", "L1"), product.sensor_name),
            LANDSAT_SCENE_PATTERN % (satellite_numbers, r"L1\w\w", ""),
            "%Y%m%d",
            masks=masks,
            metadata=("{scene}_MTL.txt", "{scene}_MTL.xml", "{scene}_MTL.json"),
            calibrate=radiometry.calibrate_landsat_level_1,
        ),
    )


def _define_planet(product: SensorProduct, suffix: str, rank: int, *, has_coefficients: bool = False) -> DeliveryLayout:
    return DeliveryLayout(
        "planet",
        product,
        rf"{PLANET_SCENE_PATTERN}(?!.*_udm){suffix}\.tif",
        "%Y%m%d_%H%M%S",
        masks=PLANET_MASKS,
        metadata=("{scene}_{asset}_metadata{tools}.xml", "{scene}_BGRN_{asset}_metadata{tools}.xml") * has_coefficients,
        calibrate=radiometry.calibrate_planetscope if has_coefficients else None,
        rank=rank,
    )


LAYOUTS = (
    DeliveryLayout(
        "s2",
        SENTINEL_2,
        SENTINEL_2_SCENE_PATTERN + r"_(?P<resolution>\d0)m\.(?P<extension>\w+)",
        "%Y%m%dT%H%M%S",
        masks=[
            (f"{directory}{{scene}}_SCL_{resolution}m.{{extension}}", "scl")
            for resolution in (20, 60)
            for directory in (f"../R{resolution}m/", "")
        ],
        metadata=("../../../../MTD_MSIL2A.xml", "MTD_MSIL2A.xml"),
        calibrate=radiometry.calibrate_sentinel_2,
    ),
    DeliveryLayout(
        "s2",
        SensorProduct("Sentinel-2 L1C", "sentinel_2"),
        SENTINEL_2_SCENE_PATTERN + r"\.\w+",
        "%Y%m%dT%H%M%S",
        masks=(("../QI_DATA/MSK_CLASSI_B00.jp2", "classi"), ("../QI_DATA/MSK_CLOUDS_B00.gml", "classi")),
        metadata=("../../../MTD_MSIL1C.xml", "MTD_MSIL1C.xml"),
        calibrate=radiometry.calibrate_sentinel_2,
    ),
    EARTH_SEARCH := DeliveryLayout(
        "s2",
        SENTINEL_2,
        r"(?P<scene>S2[A-D]_T?\d\d?[A-Z]{3}_(?P<time>\d{8})(T\d{6}|_\d+)_L2A)/(?P<band>B\d[\dA])\.tif",
        "%Y%m%d",
        masks=(("SCL.tif", "scl"),),
        metadata=("{scene}.json",),
        calibrate=radiometry.calibrate_earth_search,
    ),
    *_define_landsat(LANDSAT_8_9, "89"),
    *_define_landsat(LANDSAT_4_7, "457"),
    *(
        DeliveryLayout(
            name, product, HLS_SCENE_PATTERN % letter, "%Y%jT%H%M%S", masks=(("{scene}.Fmask{tools}.tif", "fmask"),)
        )
        for name, product, letter in (("hls_l30", HLS_L30, "L"), ("hls_s30", HLS_S30, "S"))
    ),
    # The band math tool replaces the bands with arbitrary expressions.
    _define_planet(
        SensorProduct("PlanetScope band math", None, None), r"(Analytic(MS)?|SR)(?P<tools>\w*_bandmath\w*)", 4
    ),
    _define_planet(PLANET_SURFACE, r"(Analytic(MS)?_)?SR(_8b)?(?P<tools>\w*)", 0),
    _define_planet(PLANET_RADIANCE._replace(scaling=REFLECTANCE_SCALING), r"Analytic(MS)?(?P<tools>\w*_toar\w*)", 1),
    _define_planet(SensorProduct("PlanetScope digital numbers", "planetscope"), r"Analytic(MS)?_DN(?P<tools>\w*)", 3),
    _define_planet(PLANET_RADIANCE, r"(?P<asset>Analytic(MS)?(_8b)?)(?P<tools>\w*)", 2, has_coefficients=True),
    DeliveryLayout(
        "planet",
        SensorProduct("PlanetScope composite", "planetscope"),
        r"(?P<scene>[^/]*composite)(?!.*_udm)(?P<tools>\w*)\.tif",
        masks=PLANET_MASKS[:1],
        metadata=("manifest.json", "../manifest.json"),
        calibrate=radiometry.calibrate_planet_composite,
        requires_mask=True,
    ),
    DeliveryLayout(
        "worldview",
        WORLDVIEW,
        r"(?P<scene>(?P<time>\d\d[A-Z]{3}\d{8})-[MS]\w{3})(_R\d+C\d+)?(?P<order>-\w+_P\d{3})\.\w+",
        "%y%b%d%H%M%S",
        metadata=WORLDVIEW_METADATA,
        calibrate=radiometry.calibrate_worldview,
        metadata_pattern=r'satId = "WV0[23]"',
    ),
    DeliveryLayout(
        "reflectance",
        SensorProduct("Pix4D reflectance", "drone", -10000),
        r"(?P<project>[^/]+)_(transparent|noalpha)_reflectance_(group\d+|(?P<band>[^/.]+?))(?P<scene>(_\d+_\d+)?)\.tif",
    ),
    DeliveryLayout(
        "ortho",
        SensorProduct("Pix4D orthomosaic", "drone", None),
        r"(?P<project>[^/]+)_transparent_mosaic_(group\d+|rgb|(?P<band>[^/.]+?))(?P<scene>(_\d+_\d+)?)\.tif",
        rank=1,
    ),
    DeliveryLayout(
        "ortho",
        SensorProduct("ODM orthophoto", "drone", None),
        r"(?P<scene>odm_orthophoto)\.tif",
        time_tag="tifftag_datetime",
        rank=1,
    ),
)
FALLBACK_LAYOUTS = {
    "planetscope": (
        DeliveryLayout("planet", PLANET_SURFACE, r"(?P<scene>[^/]*_(?i:sr)[^/]*)\.\w+", masks=PLANET_MASKS),
        DeliveryLayout(
            "planet",
            PLANET_RADIANCE,
            r"(?P<scene>[^/]+)\.\w+",
            masks=PLANET_MASKS,
            metadata=("{scene}_metadata.xml",),
            calibrate=radiometry.calibrate_planetscope,
        ),
    ),
    "worldview": (
        DeliveryLayout(
            "worldview",
            WORLDVIEW,
            r"(?P<scene>[^/]+?)(_R\d+C\d+(?P<order>[^/]*))?\.\w+",
            metadata=WORLDVIEW_METADATA,
            calibrate=radiometry.calibrate_worldview,
        ),
    ),
}
"""For renamed files, by the `sensor` setting."""
