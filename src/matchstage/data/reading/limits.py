"""Limits on a file's shape. They stop a small or broken file from using up all the memory."""

from matchstage.errors import InputError

MAX_LINE_BYTES = 16 * 2**20
MAX_COLUMNS = 2_000
MAX_JSON_DEPTH = 32
MAX_COMPRESSION_RATIO = 250
"""Real logs compress 3 to 50 times."""
ALWAYS_UNPACKED_BYTES = 16 * 2**20
MAX_CELLS_PER_BYTE = 2
"""Each empty cell takes memory, even if it takes no room in the file."""
ALWAYS_LOADED_CELLS = 5_000_000


def check_compression(source: str, packed: int, unpacked: int) -> None:
    """Raises InputError if `packed` bytes unpack to far more than a real log does."""
    if unpacked > max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * packed):
        raise InputError(
            f"{source} unpacks to more than {MAX_COMPRESSION_RATIO} times its size, which is the "
            "limit. If it really is a log, unpack it first."
        )


def check_shape(source: str, columns: int, rows: int, size: int) -> None:
    """Raises InputError if a table is too wide, or far too large for the `size` bytes it fills."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has more than {MAX_COLUMNS:,} columns or keys, which is the limit. "
            "Remove stray cells, or export only the columns that are needed."
        )
    if rows * columns > max(ALWAYS_LOADED_CELLS, MAX_CELLS_PER_BYTE * size):
        raise InputError(
            f"{source} spans {rows:,} rows and {columns:,} columns that are nearly all empty. "
            "Remove stray cells, or export only the columns that are needed."
        )
