"""The header of a COG whose blocks follow it in GDAL's layout: smallest overview first, each level in row order.

tifffile and GDAL place a header only around pixels that they write themselves, so the directories are packed here.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from quadrat.raster.stored_cog.encoding import TiffTag

SUBFILE_TYPE, IMAGE_WIDTH, IMAGE_LENGTH, TILE_OFFSETS, TILE_BYTE_COUNTS = 254, 256, 257, 324, 325
FIRST_GEOTIFF_TAG, GDAL_NODATA = 33550, 42113
BITS_PER_SAMPLE, PHOTOMETRIC, SAMPLES_PER_PIXEL = 258, 262, 277
COMPRESSION, PLANAR_CONFIGURATION, TILE_WIDTH, TILE_LENGTH = 259, 284, 322, 323
OVERVIEW_SUBFILE, MASK_SUBFILE, MASK_PHOTOMETRIC = 1, 4, 4
FIELD_TYPES = {"<u2": 3, "<u4": 4, "<u8": 16}
MAX_CLASSIC_TIFF_BYTES = 2**32 - 1
BLOCK_LEADER_BYTES, BLOCK_FRAME_BYTES = 4, 8
"""Each block has its size before it, and its last 4 bytes repeated after it."""
LAYOUT_DECLARATION = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
MASK_DECLARATION = b"MASK_INTERLEAVED_WITH_IMAGERY=YES\n"


class Level(NamedTuple):
    shape: tuple[int, int]
    block_sizes: np.ndarray
    """A row for each block in row-major order: its compressed size (0 if omitted), then that of any mask block."""


class _TiffVariant(NamedTuple):
    signature: bytes
    entry_count_format: str
    offset_format: str


CLASSIC_TIFF, BIG_TIFF = _TiffVariant(b"II*\0", "<H", "<I"), _TiffVariant(b"II+\0\x08\0\0\0", "<Q", "<Q")


def compute_framed_sizes(block_sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the number of bytes that each block occupies in the file."""
    sizes = np.asarray(block_sizes, np.int64)
    return np.where(sizes > 0, sizes + BLOCK_FRAME_BYTES, 0)


def build_header(tags: Mapping[int, TiffTag], levels: Sequence[Level]) -> bytes:
    """Return the bytes before the first block. `levels` starts with the full resolution, which has all `tags`."""
    data_size = sum(int(compute_framed_sizes(level.block_sizes).sum()) for level in levels)
    variant, layout = (
        CLASSIC_TIFF,
        LAYOUT_DECLARATION + (MASK_DECLARATION if levels[0].block_sizes.shape[1] > 1 else b""),
    )
    # The header's size does not depend on the offsets in it.
    header_size = len(_pack_header(variant, layout, _build_directories(variant, tags, levels, 0)))
    if header_size + data_size > MAX_CLASSIC_TIFF_BYTES:
        variant = BIG_TIFF
        header_size = len(_pack_header(variant, layout, _build_directories(variant, tags, levels, 0)))
    return _pack_header(variant, layout, _build_directories(variant, tags, levels, header_size))


def _build_directories(
    variant: _TiffVariant, tags: Mapping[int, TiffTag], levels: Sequence[Level], data_offset: int
) -> list[dict[int, TiffTag]]:
    overview_tags = {code: tag for code, tag in tags.items() if code < FIRST_GEOTIFF_TAG or code == GDAL_NODATA}
    overview_tags[SUBFILE_TYPE] = _create_integer_tag([OVERVIEW_SUBFILE])
    image_directories, mask_directories = [], []
    for index, ((height, width), block_sizes) in reversed(list(enumerate(levels))):
        framed_sizes = compute_framed_sizes(block_sizes)
        offsets = data_offset + np.cumsum(framed_sizes).reshape(block_sizes.shape) - framed_sizes + BLOCK_LEADER_BYTES
        data_offset += int(framed_sizes.sum())
        level_tags, *mask_tags = (
            {
                IMAGE_WIDTH: _create_integer_tag([width]),
                IMAGE_LENGTH: _create_integer_tag([height]),
                TILE_OFFSETS: _create_integer_tag(np.where(sizes > 0, block_offsets, 0), variant.offset_format),
                TILE_BYTE_COUNTS: _create_integer_tag(sizes),
            }
            for sizes, block_offsets in zip(block_sizes.T, offsets.T, strict=True)
        )
        image_directories.append({**(overview_tags if index else tags), **level_tags})
        mask_directories += [_create_mask_tags(tags, is_overview=index > 0) | block_tags for block_tags in mask_tags]
    # GDAL's order: the image, its mask, the overviews, and their masks.
    return [*image_directories[-1:], *mask_directories[-1:], *image_directories[-2::-1], *mask_directories[-2::-1]]


def _create_mask_tags(image_tags: Mapping[int, TiffTag], is_overview: bool) -> dict[int, TiffTag]:
    return {
        **{code: image_tags[code] for code in (COMPRESSION, PLANAR_CONFIGURATION, TILE_WIDTH, TILE_LENGTH)},
        SUBFILE_TYPE: _create_integer_tag([MASK_SUBFILE | OVERVIEW_SUBFILE * is_overview]),
        BITS_PER_SAMPLE: _create_integer_tag([1], "<H"),
        PHOTOMETRIC: _create_integer_tag([MASK_PHOTOMETRIC], "<H"),
        SAMPLES_PER_PIXEL: _create_integer_tag([1], "<H"),
    }


def _create_integer_tag(values: Sequence[int] | np.ndarray, value_format: str = "<I") -> TiffTag:
    array = np.asarray(values).astype(value_format)
    return TiffTag(FIELD_TYPES[array.dtype.str], len(array), array.tobytes())


def _pack_header(variant: _TiffVariant, layout: bytes, directories: Sequence[Mapping[int, TiffTag]]) -> bytes:
    """Pack the directories, then their values. The block indices come last, so that a first request has the rest."""
    offset_size = struct.calcsize(variant.offset_format)
    declaration = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(layout), layout)
    header = bytearray(variant.signature)
    link_position = len(header)
    header += bytes(offset_size) + declaration
    external_values = []

    def link_to_end(position: int) -> None:
        header.extend(bytes(len(header) % 2))
        struct.pack_into(variant.offset_format, header, position, len(header))

    for directory in directories:
        link_to_end(link_position)
        header += struct.pack(variant.entry_count_format, len(directory))
        for code, (field_type, value_count, content) in sorted(directory.items()):
            header += struct.pack("<HH", code, field_type) + struct.pack(variant.offset_format, value_count)
            if len(content) > offset_size:
                external_values.append((code in (TILE_OFFSETS, TILE_BYTE_COUNTS), len(header), content))
            header += content[:offset_size].ljust(offset_size, b"\0")
        link_position = len(header)
        header += bytes(offset_size)
    for _, position, content in sorted(external_values):
        link_to_end(position)
        header += content
    return bytes(header)
