# Triplet Training, Table 3: each self-supervised objective as stage 1.
lesson: 05
grid:
  seed: [0, 1, 2]
  objective: [barlow_twins, simclr, vicreg, dira]
