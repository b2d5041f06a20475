"""From the files that researchers have to a checked manifest, for either track."""
