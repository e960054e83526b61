"""Settings of a recipe's notifications."""

import re

from pydantic import Field, field_validator

from quadrat.recipe.base import Settings


class NotificationSettings(Settings):
    block: str
    """A Prefect notification block, as `type/name`: `slack-webhook/park`. It holds the address and its secret."""
    failure: bool = True
    """Notify when a run fails, crashes or times out."""
    no_clear_scenes: bool = True
    """Notify when the period has no clear scene."""
    change_hectares: float | None = Field(None, ge=0)
    """Notify when a new run finds more changed hectares than this."""

    @field_validator("block")
    @classmethod
    def _validate_block(cls, block: str) -> str:
        # The message omits the value, which may be a secret URL.
        if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", block):
            raise ValueError("must name a Prefect block as type/name, such as slack-webhook/park, not a URL")
        return block
