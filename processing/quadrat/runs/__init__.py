"""Stored runs: file names, document formats and versions, listing and publication."""
