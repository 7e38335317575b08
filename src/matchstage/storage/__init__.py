"""Files that survive crashes and notice damage."""
