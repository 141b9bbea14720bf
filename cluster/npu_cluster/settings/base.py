"""What every section of the settings file has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel


class SettingsError(Exception):
    """The message names the setting, the cause and the fix."""


class Section(BaseModel):
    """Keys are camelCase. A field's docstring is its entry in docs/settings.md."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _as_people_type_it(cls, given: Any) -> Any:
        """A key left empty keeps its default, and spaces around a value mean nothing."""
        if not isinstance(given, dict):
            return given
        return {
            key: value.strip() if isinstance(value, str) else value
            for key, value in given.items()
            if value is not None
        }
