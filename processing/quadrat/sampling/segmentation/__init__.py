"""Segmentation of layers into connected regions of similar pixels, without tile seams."""

from quadrat.sampling.segmentation.blocks import segment_layer
from quadrat.sampling.segmentation.fitting import SegmentationModel, fit_segmentation, resolve_segment_pixels
from quadrat.sampling.segmentation.inputs import stack_input_layers
from quadrat.sampling.segmentation.segments import SegmentBlock, Segments

__all__ = [
    "SegmentBlock",
    "SegmentationModel",
    "Segments",
    "fit_segmentation",
    "resolve_segment_pixels",
    "segment_layer",
    "stack_input_layers",
]
