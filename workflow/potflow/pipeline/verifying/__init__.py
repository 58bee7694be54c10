"""`potflow verify`: follows each run from its sources to its numbers, and changes nothing."""
