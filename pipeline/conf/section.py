"""What all sections of the settings are made of."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w[\w .,=+-]{0,199}", name):
        raise ValueError("names a folder: start with a letter or digit, then use letters, digits, spaces and ._,=+-")
    return name


def _located(path: Path, info: ValidationInfo) -> Path:
    return info.context["locate"](path) if info.context else path


FolderName = Annotated[str, AfterValidator(_folder_name)]
RawPath = Annotated[Path, AfterValidator(_located)]


class Table(Section):
    file: RawPath
    """A path, or for series a glob."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if a table leaves it in doubt."""
