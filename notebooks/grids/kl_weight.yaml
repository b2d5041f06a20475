# Triplet Training, Figure 4b: the teacher's weight λ₂. All points of a seed share one teacher.
lesson: 05
grid:
  seed: [0, 1, 2]
  kl_weight: [0, 1e-4, 1e-3, 1e-2, 0.1, 0.5, 0.9]
