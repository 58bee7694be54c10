"""One module for each code: its `BANNER`, its `DIALECT`, and the `steps` of its log."""
