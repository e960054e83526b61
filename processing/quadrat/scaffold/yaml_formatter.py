"""Commented YAML for generated recipes. File and column names are always emitted as text."""

import io
import os
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, CommentedMap
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from quadrat.core.limits import MAX_RECIPE_BYTES
from quadrat.scaffold.entries import AbsolutePath, RecipeEntry


class YamlFormatter:
    """Emits one setting per line, so that a user can comment any line in or out."""

    def __init__(self, directory: str) -> None:
        """Paths are written relative to `directory`."""
        self.directory = directory
        self._yaml = YAML()
        self._yaml.default_flow_style = True
        self._yaml.width = MAX_RECIPE_BYTES

    def format_line(self, key: str, value: Any, comment: str = "") -> str:
        mapping = CommentedMap(self._convert_value({key: value}))
        mapping.fa.set_block_style()
        if comment:
            mapping.yaml_add_eol_comment(self.format_comment(comment), key)
        stream = io.StringIO()
        self._yaml.dump(mapping, stream)
        return stream.getvalue().rstrip("\n")

    def format_comment(self, text: str) -> str:
        """Format `text` as one comment line. A line break in it would otherwise start a setting."""
        text = text.replace(self.directory + os.sep, "")
        return "# " + "".join(character if character.isprintable() else " " for character in text)

    def format_entry(self, name: str, entry: RecipeEntry) -> Iterator[str]:
        """Yield the lines of `entry`, commented out if it is disabled."""
        if entry.comment:
            yield self.format_comment(entry.comment)
        prefix = "" if entry.is_enabled else "# "
        yield prefix + self.format_line(name, None)
        for indent, settings in (("  ", entry.settings), ("  # ", entry.suggested_settings)):
            for key, value in settings.items():
                yield prefix + indent + self.format_line(key, value, entry.key_comments.get(key, ""))

    def _convert_value(self, value: Any) -> Any:
        """Make paths relative, and convert subclasses such as NumPy's to the types that the emitter represents."""
        match value:
            case list() | tuple():
                return [self._convert_value(item) for item in value]
            case dict():
                return {self._convert_value(key): self._convert_value(item) for key, item in value.items()}
            case AbsolutePath():
                path = os.path.relpath(value, self.directory).replace(os.sep, "/")
                return self._convert_value(f"./{path}" if path.startswith("~") else path)
            case str():
                # Only double quotes escape line breaks. Other styles would continue on the next line.
                return str(value) if value.isprintable() else DoubleQuotedScalarString(value)
        return float(value) if isinstance(value, float) else value
