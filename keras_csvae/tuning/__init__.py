"""Searching alpha, psi and other settings with Keras Tuner."""

from keras_csvae.tuning.hypermodels import CSVAEHyperModel, SDAEHyperModel
from keras_csvae.tuning.oracle import CandidateOracle
from keras_csvae.tuning.searching import SearchResult, search
from keras_csvae.tuning.tuner import WaveTuner

__all__ = [
    "CSVAEHyperModel",
    "CandidateOracle",
    "SDAEHyperModel",
    "SearchResult",
    "WaveTuner",
    "search",
]
