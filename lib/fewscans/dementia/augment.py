"""The paper's Table 5. Crop, flips and affine are drawn as one matrix per scan, and applied in one resampling."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Augmentation:
    smallest_crop: float = 1.0  # of each side
    flip_probability: float = 0.0  # per axis
    affine_probability: float = 0.5
    rotation_deg: float = 8.0  # about each axis
    shift: float = 8 / 55  # of the side: 8 voxels of the paper's grid

    def draw(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        """(count, 3, 4) matrices from an output position to where it is read. The cube spans -1 to 1."""
        sides = rng.uniform(self.smallest_crop, 1, (count, 3))
        centres = rng.uniform(-1, 1, (count, 3)) * (1 - sides)
        flips = np.where(rng.random((count, 3)) < self.flip_probability, -1, 1)
        moved = rng.random((count, 1)) < self.affine_probability
        angles_deg = moved * rng.uniform(-self.rotation_deg, self.rotation_deg, (count, 3))
        shifts = moved * rng.uniform(-2 * self.shift, 2 * self.shift, (count, 3))
        return compose(sides, centres, flips, angles_deg, shifts)


SELF_SUPERVISED = Augmentation(smallest_crop=0.5, flip_probability=0.5, rotation_deg=90)
SUPERVISED = Augmentation()


def compose(
    sides: np.ndarray, centres: np.ndarray, flips: np.ndarray, angles_deg: np.ndarray, shifts: np.ndarray
) -> torch.Tensor:
    """One matrix for crop and resize, then flip, then rotate and shift. Each argument is (count, 3)."""
    rotations = Rotation.from_euler("XYZ", angles_deg, degrees=True).as_matrix()
    matrices = (sides * flips)[:, :, None] * np.concatenate([rotations, rotations @ shifts[:, :, None]], axis=2)
    matrices[:, :, 3] += centres
    return torch.from_numpy(matrices).float()


def resample(volumes: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """Apply one matrix to each of (scans, 1, x, y, z), with trilinear interpolation and zeros outside."""
    x, y, z = (torch.linspace(1 / n - 1, 1 - 1 / n, n, device=volumes.device) for n in volumes.shape[2:])
    columns = matrices.flip(1)[..., None, None, None]  # grid_sample lists the last axis first
    plane = columns[:, :, 1] * y[:, None] + columns[:, :, 2] * z + columns[:, :, 3]
    positions = columns[:, :, 0] * x[:, None, None] + plane
    return F.grid_sample(volumes, positions.movedim(1, -1), align_corners=False)


def apply(volumes: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """`resample`, except that on a CPU the scans that do not move are copied."""
    if volumes.device.type != "cpu":
        return resample(volumes, matrices)
    moves = (matrices != torch.eye(3, 4)).flatten(1).any(1)
    return volumes.index_put((moves,), resample(volumes[moves], matrices[moves]))
