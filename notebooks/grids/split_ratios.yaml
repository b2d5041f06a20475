# Fingerprinting, Figures 4 and 5: every ratio and cohort size, under several seeds.
lesson: 14
grid:
  seed: [0, 1, 2]
