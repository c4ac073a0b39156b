"""Prints pip constraints that hold each dependency to the oldest release that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["verify"], *extras["images"]):
    name, oldest = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
    # Some projects number even their first release with more digits, such as 4.13.0.90.
    whole = oldest if oldest.count(".") == 2 else f"{oldest}.0"
    print(f"{name}=={whole}.*")
