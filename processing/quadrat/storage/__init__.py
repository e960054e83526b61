"""Directories, S3, HTTP and tables."""
