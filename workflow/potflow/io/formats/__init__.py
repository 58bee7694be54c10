"""One module for each format, each with `parse(frame, labels) -> Structure`."""
