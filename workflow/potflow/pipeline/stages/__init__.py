"""A function for each rule. It takes the plan, its job and a thread count, and returns counts."""
