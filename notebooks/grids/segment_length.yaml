# Fingerprinting, Figure 2: the training segments of the leave-run-out networks.
lesson: 12
grid:
  lro_segment_s: [90, 180, 270, 360, 450, 540, 630, 720, 810]
