"""The table of routes, and the OpenAPI document that is made from it."""

from typing import Any, NamedTuple

from pydantic import TypeAdapter

from matchstage import __version__
from matchstage.recommender.catalog import Catalog
from matchstage.serve import rule_schema, schema


class Route(NamedTuple):
    """A route's method, types and access rule."""

    method: str
    summary: str
    request: type[schema.Request] | None = None
    """The body of a POST, or the query of a GET."""
    answer: Any = None
    media: str = "application/json"
    public: bool = False
    """Whether it needs no API key, because it reveals nothing about the model."""


USERS_PREFIX = "/users/"
USERS = USERS_PREFIX + "{id}"
ROUTES = {
    "/recommend": Route("POST", "The top k items for a history", schema.Recommend, schema.Listed),
    "/recommend/batch": Route("POST", "Several lists, in order", schema.Batch, schema.Results),
    "/similar": Route("GET", "Items similar to one item", schema.Similar, schema.Listed),
    "/explain": Route("POST", "Why an item is recommended", schema.Explain, schema.Explained),
    "/interests": Route("POST", "A session's separate interests", schema.Interests, schema.Tastes),
    "/items": Route("GET", "Search the catalogue", schema.Search, schema.Found),
    USERS: Route("GET", "A user's latest stored events", schema.User, schema.Stored),
    "/model": Route("GET", "What is being served", answer=schema.About),
    "/metrics": Route("GET", "Prometheus metrics", answer=str, media="text/plain"),
    "/health": Route("GET", "Liveness", answer=schema.Status, public=True),
    "/ready": Route("GET", "Readiness", answer=schema.Status, public=True),
    "/openapi.json": Route("GET", "This document", public=True),
    "/": Route("GET", "A page to try the model", media="text/html", public=True),
    "/page.css": Route("GET", "The page's style", media="text/css", public=True),
    "/page.js": Route("GET", "The page's script", media="text/javascript", public=True),
}
RULE_SCHEMAS = {
    "where": {"$ref": "#/components/schemas/Where"},
    "max_per": {"$ref": "#/components/schemas/MaxPer"},
}
REFUSALS = {
    400: "Malformed JSON, a Host that is not this machine's, or a URL or headers far past 64 KiB",
    401: "The API key is missing or wrong",
    404: "The item or the user is unknown",
    408: "The body did not arrive in time",
    409: "This model cannot answer that",
    413: "The body is too large",
    422: "A field is wrong or past its limit",
    503: "Overloaded: try again",
}


def openapi(needs_key: bool, event_kinds: list[str], catalog: Catalog) -> dict[str, Any]:
    """Returns the OpenAPI document."""
    documented = {path: route for path, route in ROUTES.items() if route.answer}
    bodies = [route.request for route in documented.values() if route.method == "POST"]
    kinds: list[Any] = [schema.Problem, *bodies, *(route.answer for route in documented.values())]
    found, definitions = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in kinds],
        ref_template="#/components/schemas/{model}",
    )
    # The document needs no key, so it says nothing of a model that does.
    if not needs_key:
        definitions["$defs"]["Entry"]["properties"]["event"]["anyOf"][0] = {"enum": event_kinds}
    definitions["$defs"] |= rule_schema.schemas(None if needs_key else catalog)
    for body in definitions["$defs"].values():
        for name in RULE_SCHEMAS.keys() & body.get("properties", {}) if "title" in body else ():
            body["properties"][name] |= RULE_SCHEMAS[name]

    def content(kind: Any, media: str = "application/json") -> dict[str, Any]:
        return {"content": {media: {"schema": found[kind, "validation"]}}}

    def operation(route: Route) -> dict[str, Any]:
        responses = {
            str(status): {"description": text, **content(schema.Problem)}
            for status, text in REFUSALS.items()
            if route.request or status in (400, 401, 503)
        }
        # The HTTP server itself refuses a long URL, and does so in plain text.
        responses["400"]["content"] |= {"text/plain": {"schema": {"type": "string"}}}
        responses["200"] = {"description": route.summary, **content(route.answer, route.media)}
        entry: dict[str, Any] = {"summary": route.summary, "responses": responses}
        if route.method == "POST":
            entry["requestBody"] = {"required": True, **content(route.request)}
        elif route.request:
            query = route.request.model_json_schema()
            required = query.get("required", ())
            entry["parameters"] = [
                {"name": name, "in": "query", "required": name in required} | _typed(name, field)
                for name, field in query["properties"].items()
            ]
        if route is ROUTES[USERS]:
            text = {"type": "string"}
            entry["parameters"] += [{"name": "id", "in": "path", "required": True, "schema": text}]
        return entry | ({"security": [{"key": []}]} if needs_key and not route.public else {})

    return {
        "openapi": "3.1.0",
        "info": {"title": "matchstage", "version": __version__},
        "paths": {path: {r.method.lower(): operation(r)} for path, r in documented.items()},
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _typed(name: str, field: dict[str, Any]) -> dict[str, Any]:
    """Returns how a URL holds a parameter. Rules are written as JSON."""
    if name not in RULE_SCHEMAS:
        return {"schema": field}
    content = {"application/json": {"schema": RULE_SCHEMAS[name]}}
    return {"description": field["description"], "content": content}
