"""Our own index: a tree of clusters in the items' n dimensions, walked best first."""
