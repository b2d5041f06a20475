"""The recommended method: several views of a run, each with its own learned metric, and a learned vote."""

from collections.abc import Sequence
from statistics import median

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fewscans.errors import InputError
from fewscans.fingerprinting.cohort import Cohort, group_runs, within_person
from fewscans.fingerprinting.connectivity import TINY, matrix_function, second_moment, upper_triangle, z_score
from fewscans.fingerprinting.whitening import Whitener

MEMORY_S = 4.3  # how far back the autoregression looks
MAX_LAGS = 8
SHRINKAGE = 0.8
RIDGES = (5.0, 5.0, 5.0, 0.3)  # for each view; the last has few features, so its covariance is well known
WINDOWS = 8  # probe-length windows taken from each training run
WINDOW_WEIGHT = 0.3  # of variation within a run, against variation between runs
PRIOR_WEIGHTS = (0.5, 0.2, 0.2, 0.1)


class Views:
    """Describes a series in four ways, each relative to the training runs.

    An autoregression, shared by all regions, parts the series into what its past predicts and what is new.
    The views are the connectomes of the series (scaled by each region's noise), of the predicted part and
    of the new part, and each region's autocorrelation. Nothing outside the given stretch is used.
    """

    def __init__(self, train: Cohort) -> None:
        self.lags = lags = max(1, min(MAX_LAGS, round(MEMORY_S / train.tr_s)))
        stretches = (z_score(run).double().unfold(0, lags + 1, 1).flatten(0, 1) for run in train.series)
        moments = torch.stack([second_moment(rows) for rows in stretches]).mean(0)
        self.filter = torch.linalg.solve(moments[:-1, :-1] + 1e-7 * torch.eye(lags), moments[:-1, -1]).float()
        means = train.map(lambda batch: torch.stack([second_moment(part) for part in self.parts(batch)], 1)).mean(0)
        self.whitening = matrix_function(means, lambda values: (values + 0.03 * values.mean(1, True)).rsqrt())

    def parts(self, series: Tensor) -> list[Tensor]:
        series = z_score(series)
        predicted = series.unfold(-2, self.lags + 1, 1)[..., :-1] @ self.filter
        new = series[..., self.lags :, :] - predicted
        return [series / new.std(-2, keepdim=True).clamp_min(1e-6), predicted, new]

    def describe(self, series: Tensor) -> Tensor:
        """The four views side by side: [runs, time, regions] to [runs, features]."""
        white = [part @ whitening for part, whitening in zip(self.parts(series), self.whitening)]
        matrices = torch.stack([second_moment(part) for part in white], 1)
        matrices /= matrices.diagonal(dim1=-2, dim2=-1).mean(-1).clamp_min(TINY)[..., None, None]
        identity = torch.eye(series.shape[-1])
        precisions = torch.cholesky_inverse(torch.linalg.cholesky(matrices + SHRINKAGE * identity))
        precisions *= 1 - identity / 2  # the diagonal is noisier than the edges
        own = z_score(white[0])
        memory = [(own[:, lag:] * own[:, :-lag]).mean(1) for lag in (1, 2, 3)]
        return torch.cat([upper_triangle(precisions, 0).flatten(1), *memory], 1)

    def __call__(self, cohort: Cohort) -> Sequence[Tensor]:
        if (shortest := min(map(len, cohort.series))) < self.lags + 4:
            raise InputError(f"A probe of {shortest} volumes is too short. Use at least {self.lags + 4}.")
        regions = len(cohort.columns)
        return cohort.map(self.describe).split([regions * (regions + 1) // 2] * 3 + [3 * regions], 1)


class ViewMetric:
    """The cosine in one view, after centring and within-person whitening."""

    def __init__(self, whole: Tensor, windows: Tensor, person: Tensor, ridge: float) -> None:
        """`whole` is [runs, features]; `windows` is [runs, windows, features], as long as the probes will be."""
        self.gallery_mean, self.probe_mean = whole.mean(0), windows.mean((0, 1))
        deviations = [within_person(whole, person)]
        if windows.shape[1] > 1:
            within_run = (windows - windows.mean(1, keepdim=True)).flatten(0, 1)
            deviations.append(within_run * (WINDOW_WEIGHT / windows.shape[1]) ** 0.5)
        self.whiten = Whitener(torch.cat(deviations), ridge)

    def __call__(self, probes: Tensor, gallery: Tensor) -> Tensor:
        probes, gallery = self.whiten(probes - self.probe_mean), self.whiten(gallery - self.gallery_mean)
        return normalize(probes) @ normalize(gallery).T


def fit_vote(scores: Tensor, right: Tensor) -> Tensor:
    """Weights for the views, positive and summing to 1, under which the right one of [trials, rivals, views] wins."""
    prior = torch.tensor(PRIOR_WEIGHTS).log()
    log_weights, log_scale = prior.clone().requires_grad_(), torch.tensor(3.0, requires_grad=True)
    optimiser = torch.optim.LBFGS([log_weights, log_scale], max_iter=30, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        misses = cross_entropy(scores @ log_weights.softmax(0) * log_scale.clamp(max=6).exp(), right)
        loss = misses + (log_weights - prior).square().sum() / len(right)  # few trials leave the prior in place
        loss.backward()
        return loss

    optimiser.step(objective)
    return log_weights.detach().softmax(0)


class Recommended:
    """Learns from people with two or more runs each, then matches people it has never seen."""

    def __init__(self, train: Cohort) -> None:
        self.train, self.views = train, Views(train)
        self.whole = self.views(train)
        self._fitted: dict[float | None, tuple[list[ViewMetric], Tensor]] = {}

    def _metrics(self, windows: Sequence[Tensor], runs: Tensor) -> list[ViewMetric]:
        views = zip(self.whole, windows, RIDGES)
        return [ViewMetric(whole[runs], parts[runs], self.train.person[runs], ridge) for whole, parts, ridge in views]

    def _vote(self, windows: Sequence[Tensor]) -> Tensor:
        """Learn the weights on each half of the training people, with metrics from the other half."""
        table, counts = group_runs(self.train.person)
        table = table[counts > 1]
        if (half := len(table) // 2) < 2:
            return torch.tensor(PRIOR_WEIGHTS)
        scores, owners = [], []
        for known, unseen in ((table[:half], table[-half:]), (table[-half:], table[:half])):
            runs, gallery = unseen.unique(), unseen[:, :2].T.flatten()  # two galleries: first and second runs
            views = zip(self._metrics(windows, known.unique()), windows, self.whole)
            votes = torch.stack([metric(parts[runs].flatten(0, 1), whole[gallery]) for metric, parts, whole in views])
            probes = runs.repeat_interleave(windows[0].shape[1])
            owner = self.train.person[probes].unique(return_inverse=True)[1]
            for enrolled, columns in zip(gallery.chunk(2), votes.chunk(2, dim=2)):
                other_runs = ~torch.isin(probes, enrolled)
                scores.append(columns[:, other_runs].permute(1, 2, 0))
                owners.append(owner[other_runs])
        return fit_vote(torch.cat(scores), torch.cat(owners))

    def fit_for(self, probe_s: float | None) -> tuple[list[ViewMetric], Tensor]:
        """The metric and the weight of each view for probes of this length, from the training runs alone."""
        if probe_s not in self._fitted:
            positions = torch.linspace(0, 1, WINDOWS if probe_s else 1).tolist()
            crops = [self.views(self.train.crop(probe_s, position)) for position in positions]
            windows = [torch.stack(view, 1) for view in zip(*crops)]
            self._fitted[probe_s] = self._metrics(windows, torch.arange(len(self.train))), self._vote(windows)
        return self._fitted[probe_s]

    def scores(self, probes: Cohort, gallery: Cohort) -> Tensor:
        volumes, usual = torch.tensor([len(run) for run in probes.series]), median(map(len, self.train.series))
        volumes[volumes > usual / 2] = 0  # probes this long share the fit for whole runs
        enrolled, scores = self.views(gallery), torch.empty(len(probes), len(gallery))
        for length in volumes.unique().tolist():
            rows = (volumes == length).nonzero().flatten()
            metrics, weights = self.fit_for(length * probes.tr_s or None)
            views = zip(metrics, self.views(probes.select(rows)), enrolled)
            scores[rows] = torch.stack([metric(probe, known) for metric, probe, known in views], -1) @ weights
        return scores
