# Cal-QL: OGPO with a conservative critic, for learning from old logs first.
name: calql
