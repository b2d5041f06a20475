"""The paper's network (its Figure 1), and how a trained one compares runs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from fewscans.fingerprinting.cohort import Cohort, map_runs, within_person
from fewscans.fingerprinting.connectivity import edges
from fewscans.fingerprinting.recipes import Recipe
from fewscans.fingerprinting.whitening import Whitener, principal_axes


class FingerprintNetwork(nn.Module):
    """Series → correlations → 512 → 256 → a logit for each training person, or an embedding of length 1."""

    def __init__(self, regions: int, people: int, recipe: Recipe) -> None:
        super().__init__()
        hidden, output = recipe.widths
        self.first = nn.Linear(regions * (regions - 1) // 2, hidden, bias=False)  # the norm would cancel a bias
        self.first_norm = nn.BatchNorm1d(hidden)
        self.activation = nn.ReLU() if recipe.relu else nn.Identity()
        self.second = nn.Linear(hidden, output, bias=False)
        self.second_norm = nn.BatchNorm1d(output)
        self.head = nn.Linear(output, people) if recipe.loss == "cross_entropy" else None

    def forward(self, series: Sequence[Tensor]) -> Tensor:
        """One row for each [time, regions] series, whatever its length."""
        hidden = self.activation(self.first_norm(self.first(map_runs(edges, series))))
        features = self.second_norm(self.second(hidden))
        return normalize(features) if self.head is None else self.head(features)

    @torch.no_grad()
    def start_norms(self, examples: Tensor) -> None:
        """Take the first running statistics from some edges. From 0 and 1 they need dozens of steps to arrive."""
        for linear, norm in ((self.first, self.first_norm), (self.second, self.second_norm)):
            outputs = linear(examples)
            norm.running_var, norm.running_mean = torch.var_mean(outputs, 0)
            examples = self.activation(norm.eval()(outputs))
        self.train()

    @torch.no_grad()
    def embed(self, cohort: Cohort) -> Tensor:
        return self.eval()(cohort.series)

    def scores(self, probes: Cohort, gallery: Cohort) -> Tensor:
        """The cosine between embeddings. A classifier gives its logits, so its gallery is its training people."""
        if self.head is None:
            return self.embed(probes) @ self.embed(gallery).T
        return self.embed(probes) @ one_hot(gallery.person.unique(return_inverse=True)[1]).float().T


@torch.no_grad()
def start_whitened(network: FingerprintNetwork, examples: Tensor, person: Tensor) -> None:
    """Start as a map that keeps the edges' main axes and turns down what varies within a person.

    `examples` are edges of training segments. The second layer must have orthonormal rows.
    """
    width, edge_count = network.second.out_features, examples.shape[1]
    axes = principal_axes(examples - examples.mean(0))[1][:, :width]
    spare = torch.randn(edge_count, min(width, edge_count) - axes.shape[1])  # for when examples are few
    basis = torch.linalg.qr(torch.cat([axes, spare], 1)).Q
    whiten = Whitener(within_person(examples, person), ridge=1.0)
    mixing = nn.init.orthogonal_(torch.empty(width, basis.shape[1]))  # or the last norm would inflate the weak axes
    network.first.weight.copy_(network.second.weight.T @ mixing @ whiten(basis.T))
