"""GRU4Rec: one recurrent network for sessions, with a vector, a dense or a matrix head."""
