# An SO-101 leader arm. It needs teleop.port and teleop.calibration.
name: leader
