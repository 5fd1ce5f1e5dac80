"""Stand-ins that speak each arm's wire protocol on this machine, to test the real clients against."""
