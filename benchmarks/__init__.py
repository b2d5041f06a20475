"""Side-by-side timings of Few Scans and the usual tools. Run with `make bench`."""
