"""Small logs written as dicts, and read back as dicts."""

import matchstage as ms


def log_of(histories, **choices):
    pairs = [(user, item) for user, items in histories.items() for item in items]
    return ms.read({"user": [p[0] for p in pairs], "item": [p[1] for p in pairs]}, **choices)


def histories_of(log):
    items = {
        user: log.items.take(log.histories[row]) for row, user in enumerate(log.users.tolist())
    }
    return items if log.ordered else {user: sorted(ids) for user, ids in items.items()}


def pairs_of(log):
    return {(user, item) for user, items in histories_of(log).items() for item in items}
