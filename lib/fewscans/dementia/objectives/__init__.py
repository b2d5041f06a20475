"""What the training loop can minimise: one file per objective, with its loss and the networks that feed it."""
