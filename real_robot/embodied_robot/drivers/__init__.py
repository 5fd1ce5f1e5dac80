"""One module for each kind of arm, holding its settings and its driver."""
