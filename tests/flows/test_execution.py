import sys
from types import SimpleNamespace

import pytest

from quadrat_flows.execution import is_server_configured


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("pyproject.toml", '[project.urls]\napi = "docs"', False),
        ("pyproject.toml", "not TOML", False),
        ("pyproject.toml", "[tool.prefect]", True),
        ("prefect.toml", "", True),
        ("profiles.toml", "", True),
        (".env", "", True),
    ],
)
def test_prefect_is_queried_only_if_it_has_a_settings_file(tmp_path, monkeypatch, name, content, expected):
    settings = SimpleNamespace(api=SimpleNamespace(url="configured"))
    monkeypatch.setitem(sys.modules, "prefect.settings", SimpleNamespace(get_current_settings=lambda: settings))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.delenv("PREFECT_PROFILES_PATH", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(content)
    assert is_server_configured() is expected
