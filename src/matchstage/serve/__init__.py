"""The HTTP service and its page. docs/serving.md describes the routes and the limits."""
