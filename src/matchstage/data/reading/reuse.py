"""Carries an earlier log's choices over to a later file."""

from collections.abc import Sequence
from dataclasses import replace

from matchstage.data.choices import NO_COLUMN, ROLES, Choices
from matchstage.data.reading import columns


def merge_choices(given: Choices, earlier: Choices | None, names: Sequence[str]) -> Choices:
    """Returns the choices given, filled in from earlier ones whose columns are among `names`."""
    if earlier is None:
        # With no column of users, sessions are the users.
        if given.session not in (None, NO_COLUMN) and given.user is None:
            sessions = columns.candidates("session", names, given.session)
            if not columns.candidates("user", [name for name in names if name not in sessions]):
                return replace(given, user=given.session, session=None)
        return given
    shared = {
        role: name
        for role in ROLES
        if (name := getattr(earlier, role))
        and columns.candidates(role, names, name)
        and name not in (getattr(given, other) for other in ROLES if other != role)
    }
    # Times and kinds can only help. Values that the model's log lacked would change what counts.
    unused = {
        "time": earlier.timeless,
        "event": earlier.eventless,
        "session": earlier.sessionless,
        "value": not earlier.value and given.min_value is None,
    }
    roles = {
        role: getattr(given, role) or shared.get(role) or (NO_COLUMN if unused.get(role) else None)
        for role in ROLES
    }
    min_value = given.min_value
    if min_value is None and earlier.value and roles["value"] != NO_COLUMN:
        # The limit belongs to its column, or to ratings under another name.
        found = columns.candidates("value", names, roles["value"])
        kinds = {
            columns.is_rating(name) or columns.normalised(name) for name in (earlier.value, *found)
        }
        min_value = earlier.min_value if found and len(kinds) == 1 else None
    # "iso" says nothing about how other dates would be spelled.
    same_times = "time" in shared and earlier.time_format != "iso"
    return replace(
        earlier,
        **roles,  # type: ignore[arg-type]
        min_value=min_value,
        guessed_min_value=earlier.guessed_min_value and given.min_value is None,
        unrated=None if min_value is None else earlier.unrated,
        columns=given.columns or earlier.columns,
        force=given.force,
        since=given.since,
        until=given.until,
        time_format=given.time_format or (earlier.time_format if same_times else None),
        ordered=given.ordered or earlier.ordered,
    )
