"""Reading: downloads, archives, file formats, labels and units."""
