"""Predicates that tell a URL from a local path."""


def is_url(href: str) -> bool:
    """Return whether `href` has any scheme, supported or not."""
    return "://" in href


def is_s3_url(href: str) -> bool:
    return href.startswith("s3://")


def is_http_url(href: str) -> bool:
    return href.lower().startswith(("http://", "https://"))


def is_remote(href: str) -> bool:
    """Return whether `href` is a URL that Quadrat can read: S3, HTTP or HTTPS."""
    return is_s3_url(href) or is_http_url(href)
