"""From files and tables, as people really save them, to Interactions."""
