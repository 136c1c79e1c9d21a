"""Central's routes, from its OpenAPI description."""

from collections import Counter

from tests.reference import listed, table
from tests.reference.central import descriptions

COMMON_AFTER = 10  # A parameter of at least this many routes is described once, above them.


def _values(schema: dict, definitions: dict) -> list[str]:
    """Return the words, or else the types, that a schema allows."""
    if "$ref" in schema:
        return _values(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return [value for each in schema["anyOf"] for value in _values(each, definitions)]
    if words := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return [f"`{word}`" for word in words]
    return [schema["type"]] if schema.get("type", "null") != "null" else []


def _parameter(parameter: dict, definitions: dict) -> str:
    """Describe one route's own parameter. A parameter in the path may need no description."""
    schema = parameter["schema"]
    words = [value for value in _values(schema, definitions) if value.startswith("`")]
    notes = [parameter.get("description", ""), f"One of {', '.join(words)}." if words else ""]
    if schema.get("default") and not parameter["name"].endswith("_ns"):
        notes.append(f"Default: {schema['default']}.")
    if note := " ".join(filter(None, notes)):
        return f"`{parameter['name']}`: {note}"
    return f"`{parameter['name']}`" if parameter["in"] == "query" else ""


def _key(parameter: dict) -> tuple[str, str]:
    return parameter["name"], parameter.get("description", "")


def page() -> str:
    openapi = descriptions()[0]
    definitions = openapi["components"]["schemas"]
    routes = {
        f"`{method.upper()} {path}`": route
        for path, methods in openapi["paths"].items()
        for method, route in methods.items()
    }
    uses = Counter(_key(each) for route in routes.values() for each in route.get("parameters", ()))
    common = [key for key, count in uses.items() if count >= COMMON_AFTER]
    rows, bodies = [], {}
    for name, route in routes.items():
        own, shown = route.get("parameters", []), []
        if set(common) <= set(map(_key, own)):
            own, shown = [each for each in own if _key(each) not in common], ["The filters."]
        shown += filter(None, (_parameter(each, definitions) for each in own))
        if body := route.get("requestBody"):
            schema = body["content"]["application/json"]["schema"]
            bodies[schema["title"]] = schema
            shown.append(f"The body is a {schema['title']}.")
        rows.append((name, route["description"], "<br>".join(shown)))
    parts = [
        "# Central's API",
        "Send an operator's token in the header `Authorization: Bearer TOKEN`. "
        "`/openapi.json` has the OpenAPI description from which this page is made.",
        openapi["info"]["description"],
        "## Filters",
        "Most routes take these query parameters.",
        table(("parameter", "meaning"), [(listed([name]), meaning) for name, meaning in common]),
        "## Routes",
        table(("route", "what it does", "parameters"), rows),
    ]
    for title, schema in bodies.items():
        known = definitions | schema.get("$defs", {})
        keys = [
            (f"`{key}`", ", ".join(_values(each, known)), each.get("description", ""))
            for key, each in schema["properties"].items()
        ]
        columns = 3 if any(meaning for _, _, meaning in keys) else 2
        titles = ("key", "value", "meaning")[:columns]
        parts += f"## {title}", schema["description"], table(titles, [k[:columns] for k in keys])
    return "\n\n".join(parts)
