"""Find out what features know besides the diagnosis, and take a site's signature out of the scans."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from fewscans.dementia.scans import Scans
from fewscans.dementia.study import Fold


def linear_probe() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000))


def probe_accuracy(features: np.ndarray, answers: pd.Series, people: pd.Series) -> float:
    """The balanced accuracy of a linear probe for `answers`, cross-validated by person."""
    folds = StratifiedGroupKFold(min(5, answers.value_counts().min()))
    truth = answers.to_numpy(dtype=str)
    return balanced_accuracy_score(truth, cross_val_predict(linear_probe(), features, truth, groups=people, cv=folds))


def remove_site_effects(fold: Fold) -> Fold:
    """Subtract each site's mean map from the target's scans, as estimated on the training scans.

    The label is in the regression too, so the disease is not subtracted. That needs sites with more than one label.
    """
    sites, labels = (pd.get_dummies(fold.train.table[column], dtype=float) for column in ("site", "label"))
    design = np.column_stack([sites - sites.mean(), labels])
    effects = (np.linalg.pinv(design) @ fold.train.volumes().flatten(1).numpy())[: sites.shape[1]]

    def corrected(scans: Scans) -> Scans:
        membership = pd.get_dummies(scans.table["site"], dtype=float).reindex(columns=sites.columns, fill_value=0)
        cubes = scans.volumes()[:, 0].numpy()
        cubes -= (membership.to_numpy() @ effects).reshape(cubes.shape)
        return Scans.in_memory(scans.table, cubes)

    return replace(fold, train=corrected(fold.train), validation=corrected(fold.validation), test=corrected(fold.test))
