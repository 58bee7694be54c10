"""Networks, and the potential that wraps one."""
