"""CP2K's trajectories and logs. `bundle` is the format, and the rest its parts."""
