"""Triplet Training (Li, Wolf et al. 2024): telling dementias apart from 3-D grey-matter maps."""
