"""One module for each format. `registry` lists them, and says what each must have."""
