"""Publishing from Python."""
