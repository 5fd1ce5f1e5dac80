# GVL: a vision-language model's progress for shuffled pictures, to score and filter datasets.
name: gvl
