import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from quadrat.recipe.loading import parse_yaml
from quadrat.scaffold.entries import AbsolutePath, RecipeEntry
from quadrat.scaffold.yaml_formatter import YamlFormatter

TEXTS = st.text(max_size=12) | st.text("a1 :#-?,[]{}*&!|>'\"%@`~=<.\n\x85\u2028", max_size=6)


@settings(max_examples=60, deadline=None)
@given(TEXTS)
@example("2020-06-01")
@example("null")
@example("1e3")
@example("<<")
@example("a\nunit: polygon")
def test_user_text_round_trips_in_enabled_entries_and_stays_commented_in_disabled_ones(text):
    values = {"label": text, "bands": [text, text], "path": {text: text}}
    entry = RecipeEntry(values, text, dict.fromkeys(values, text))
    entry.suggest_setting("group", text, text)
    formatter = YamlFormatter("/site")
    assert parse_yaml("\n".join(formatter.format_entry("image", entry)), "recipe") == {"image": values}
    entry.disable(text)
    assert parse_yaml("\n".join(formatter.format_entry("image", entry)), "recipe") is None


def test_entry_has_one_line_per_setting_with_relative_paths():
    values = {"path": [AbsolutePath("/site/~a.tif"), AbsolutePath("/site/b/*.tif")], "scale": np.float64(0.5)}
    entry = RecipeEntry(values, "From /site/b.", {"path": "2 files", "scale": "reflectance"})
    entry.suggest_setting("per", "month", "optional")
    assert list(YamlFormatter("/site").format_entry("image", entry)) == [
        "# From b.",
        "image:",
        "  path: [./~a.tif, b/*.tif]  # 2 files",
        "  scale: 0.5  # reflectance",
        "  # per: month  # optional",
    ]
