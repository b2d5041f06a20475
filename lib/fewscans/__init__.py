"""Few Scans: deep learning on brain MRI when data is scarce. Research software, not a medical device."""

__version__ = "0.1.0"
