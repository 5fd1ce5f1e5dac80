# ReWiND: progress towards an instruction, from a few labelled episodes, as shaping.
name: progress
