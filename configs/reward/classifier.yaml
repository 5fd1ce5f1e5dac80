# A success classifier on frozen features, from a few labelled episodes.
name: classifier
