"""TabM (Gorishniy, Kotelnikov and Babenko, 2025) as a scikit-learn classifier.

It needs the packages torch and tabm. The network is the package's default with piecewise-linear
embeddings; the optimizer and early stopping follow its README.
"""

import copy

import numpy as np
import torch
from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import QuantileTransformer
from tabm import TabM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class TabMClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        torch.manual_seed(0)
        self.classes_, labels = np.unique(y, return_inverse=True)
        train, held = train_test_split(
            np.arange(len(y)), test_size=0.15, stratify=y, random_state=0
        )
        self.varying_ = np.ptp(X[train], axis=0) > 0
        quantiles = int(np.clip(len(train) // 30, 10, 1000))
        self.scaler_ = QuantileTransformer(n_quantiles=quantiles, output_distribution="normal")
        noise = np.random.default_rng(0).normal(0, 1e-5, (len(train), self.varying_.sum()))
        self.scaler_.fit(X[train][:, self.varying_] + noise)
        x, labels = self._tensor(X), torch.as_tensor(labels, device=DEVICE)
        bins = compute_bins(x[train].cpu(), n_bins=48)
        embeddings = PiecewiseLinearEmbeddings(bins, d_embedding=16, activation=False, version="B")
        model = TabM.make(
            n_num_features=x.shape[1], num_embeddings=embeddings, d_out=len(self.classes_)
        )
        self.model_ = model.to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, weight_decay=3e-4)
        best, waited, train = np.inf, 0, torch.as_tensor(train, device=DEVICE)
        while waited <= 16:
            model.train()
            for rows in train[torch.randperm(len(train))].split(256):
                optimizer.zero_grad()
                truth = labels[rows].repeat_interleave(model.k)
                torch.nn.functional.cross_entropy(model(x[rows]).flatten(0, 1), truth).backward()
                optimizer.step()
            loss = torch.nn.functional.nll_loss(self._shares(x[held]).log(), labels[held]).item()
            waited += 1
            if loss < best:
                best, waited, kept = loss, 0, copy.deepcopy(model.state_dict())
        model.load_state_dict(kept)
        return self

    def _tensor(self, X):
        scaled = self.scaler_.transform(X[:, self.varying_])
        return torch.as_tensor(scaled, dtype=torch.float32, device=DEVICE)

    @torch.no_grad()
    def _shares(self, x):
        self.model_.eval()
        return torch.cat([self.model_(part).softmax(-1).mean(1) for part in x.split(4096)])

    def predict_proba(self, X):
        return self._shares(self._tensor(X)).cpu().numpy()
