"""`potflow doctor`: what a run would find on this machine, and what to do about each fault."""
