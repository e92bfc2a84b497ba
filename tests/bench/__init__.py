"""What scripts/bench runs: Lungate and a stock handler in turn, on one engine and rig."""
