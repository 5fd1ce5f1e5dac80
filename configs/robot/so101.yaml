# An SO-101, on its Feetech bus. It needs robot.port and robot.table_height.
name: so101
