"""Session networks: a backbone that reads the session, and a head that makes the query."""
