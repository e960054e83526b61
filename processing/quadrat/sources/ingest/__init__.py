"""Ingest users' scenes into a STAC catalogue, as Cloud Optimized GeoTIFFs and LAZ."""

from quadrat.sources.ingest.uploads import ingest

__all__ = ["ingest"]
