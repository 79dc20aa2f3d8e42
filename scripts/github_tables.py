"""Lists the reads that GitHub's descriptions of its APIs have and the policy's tables lack.

Usage: github_tables.py OCTOKIT_PACKAGES TABLES. It exits with 1 if there are any.
Until a read is in its table, with a class that somebody has chosen, a box that makes it asks the user.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SECRET_WORDS = re.compile("token|secret|password|credential|private_?key|download|ballurl", re.IGNORECASE)


def rows(table: Path) -> Iterator[list[str]]:
    return (line.split() for line in table.read_text().splitlines() if not line.startswith("#"))


def property_names(schema: Any, description: Any, seen: set[str]) -> Iterator[str]:
    """The names in an answer, however deeply they are nested."""
    if isinstance(schema, dict):
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in seen:
            seen.add(reference)
            _, _, kind, name = reference.split("/")
            yield from property_names(description["components"][kind][name], description, seen)
        yield from schema.get("properties", {})
        schema = [value for key, value in schema.items() if key not in ("example", "examples")]
    for part in schema if isinstance(schema, list) else []:
        yield from property_names(part, description, seen)


def new_endpoints(generated: Path, table: Path) -> Iterator[str]:
    known = {path for _, path in rows(table)}
    for file in sorted(generated.glob("*.json")):
        if not re.fullmatch(r"api\.github\.com|ghec|ghes-[\d.]+", file.stem):
            continue
        description = json.loads(file.read_text())
        for path, methods in description["paths"].items():
            pattern = re.sub(r"\{[^}]*\}", "*", path)
            if "get" in methods and pattern not in known:
                known.add(pattern)
                names = property_names(methods["get"]["responses"], description, set())
                suspects = sorted({name for name in names if SECRET_WORDS.search(name)})
                yield f"rest.txt: {pattern}" + (f"  (its answer has {', '.join(suspects)})" if suspects else "")


def new_fields(schema: Path, table: Path) -> Iterator[str]:
    known = {(of_type, entry.partition(":")[0]) for of_type, _, *entries in rows(table) for entry in entries}
    found = json.loads(schema.read_text())
    types = {each["name"]: each for each in found.get("data", found)["__schema"]["types"]}
    for name, of_type in types.items():
        for field in of_type["fields"] or []:
            value = field["type"]
            while value["ofType"]:
                value = value["ofType"]
            if (name, field["name"]) not in known and not name.startswith("__"):
                leads_to = "" if value["kind"] in ("SCALAR", "ENUM") else ":" + value["name"]
                warning = "  (it may be a secret)" if SECRET_WORDS.search(field["name"]) else ""
                yield f"graphql.txt: {name} {field['name']}{leads_to}{warning}"


packages, tables = map(Path, sys.argv[1:])
additions = [
    *new_endpoints(packages / "openapi/generated", tables / "rest.txt"),
    *new_fields(packages / "graphql-schema/schema.json", tables / "graphql.txt"),
]
print("\n".join(additions) or "The tables have every read.")
sys.exit(bool(additions))
