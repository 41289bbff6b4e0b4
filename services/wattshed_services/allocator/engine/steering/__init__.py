"""Power control: what may be in force, who gets the spare watts, and what a timed cap stops."""
