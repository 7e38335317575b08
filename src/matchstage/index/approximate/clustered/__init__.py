"""The clustered index: a tree of clusters in the items' n dimensions, searched best first."""
