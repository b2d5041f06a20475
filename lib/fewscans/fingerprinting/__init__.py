"""Neural fingerprinting: tell people apart by their resting-state fMRI (Kampel et al. 2024)."""
