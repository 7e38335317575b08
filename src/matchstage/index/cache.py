"""A cache for what is computed from a filter. Clients choose the filters, so it has a limit."""


class BoundedCache[K, V]:
    """Holds values up to a total size, and starts again when it is full. Threads may share it."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes, self._values = most_bytes, 0, dict[K, V]()

    def get(self, key: K) -> V | None:
        return self._values.get(key)

    def put(self, key: K, value: V, size: int) -> None:
        """Keeps the value, unless it alone is over the limit. `size` is in bytes."""
        if size > self._most_bytes:
            return
        if self._bytes + size > self._most_bytes:
            self._bytes, self._values = 0, {}
        self._bytes, self._values[key] = self._bytes + size, value
