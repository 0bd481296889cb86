"""The fields of a model, and their conversion to and from the content of a model file."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax import model_file
from flowvax.behavior.baseline import SiteBaseline
from flowvax.detectors.arrays import get_validated_array
from flowvax.evaluation.baseline import BenignBaseline
from flowvax.evaluation.results import Evaluation
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.files import PathLike
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.manifest import ModelManifest
from flowvax.model.scorer import EnsembleScorer
from flowvax.model.summary import CalibrationSummary, TrainingSummary
from flowvax.model.threshold import ConformalThreshold
from flowvax.model.verdict import Verdict
from flowvax.schema.profile import Profile
from flowvax.schema.records import to_builtins

_DIGEST_ARRAY = "training.digests"


@dataclass(frozen=True, eq=False, repr=False)
class StoredModel:
    """The base class of `Model`, which documents the fields."""

    profile: Profile
    windows: ContextWindows | None
    encoder: Encoder
    families: tuple[str, ...]
    training: TrainingSummary
    scorer: EnsembleScorer
    calibration: ConformalThreshold
    baseline: BenignBaseline
    held_out: Evaluation | None = None
    calibration_summary: CalibrationSummary | None = None
    suspects: pl.DataFrame | None = None
    site_baseline: SiteBaseline | None = None
    incident_budget: IncidentBudget | None = None
    verdicts: tuple[Verdict, ...] = ()
    training_digests: NDArray[np.uint64] | None = None
    fallbacks: tuple[Self, ...] = ()
    omitted_columns: tuple[str, ...] = ()

    def save(self, path: PathLike) -> None:
        """Write the model to `path`, a local path or an object-store URL. `load` reads it."""
        manifest, arrays = self._build_manifest_and_arrays()
        model_file.write_file(path, "model", to_builtins(manifest), arrays)

    def compute_digest(self) -> str:
        """Return the SHA-256 checksum that `save` would store."""
        manifest, arrays = self._build_manifest_and_arrays()
        return model_file.compute_digest(to_builtins(manifest), arrays)

    @classmethod
    def from_manifest(cls, manifest: ModelManifest, arrays: dict[str, NDArray]) -> Self:
        """Validate the `arrays` of a model file against its `manifest`, and return the model."""
        n_features = len(manifest.encoder.feature_names)
        calibration = ConformalThreshold.from_arrays(
            model_file.select_arrays(arrays, "calibration"), manifest.budget
        )
        scorer = EnsembleScorer.from_arrays(
            model_file.select_arrays(arrays, "scorer"), n_features, len(manifest.families)
        )
        benign_examples = get_validated_array(
            arrays, "normal.examples", np.float32, None, n_features
        )
        baseline = BenignBaseline(manifest.benign_distributions, benign_examples)
        baseline.validate(manifest.encoder)
        site_baseline = None
        if manifest.site_baseline:
            site_arrays = model_file.select_arrays(arrays, "site_baseline")
            site_baseline = SiteBaseline.from_arrays(manifest.site_baseline, site_arrays)
        training_digests = None
        if _DIGEST_ARRAY in arrays:
            training_digests = get_validated_array(arrays, _DIGEST_ARRAY, np.uint64, None)
        fallbacks = tuple(
            cls.from_manifest(each, model_file.select_arrays(arrays, f"fallback{index}"))
            for index, each in enumerate(manifest.fallbacks)
        )
        return cls(
            profile=manifest.profile,
            windows=manifest.windows,
            encoder=manifest.encoder,
            families=manifest.families,
            training=manifest.training,
            scorer=scorer,
            calibration=calibration,
            baseline=baseline,
            held_out=manifest.held_out,
            calibration_summary=manifest.calibration_summary,
            site_baseline=site_baseline,
            incident_budget=manifest.incident_budget,
            verdicts=manifest.verdicts,
            training_digests=training_digests,
            fallbacks=fallbacks,
            omitted_columns=manifest.omitted_columns,
        )

    def _build_manifest_and_arrays(self) -> tuple[ModelManifest, dict[str, NDArray]]:
        fallbacks = [fallback._build_manifest_and_arrays() for fallback in self.fallbacks]
        manifest = ModelManifest(
            profile=self.profile,
            windows=self.windows,
            encoder=self.encoder,
            families=self.families,
            training=self.training,
            held_out=self.held_out,
            calibration_summary=self.calibration_summary,
            budget=self.calibration.budget,
            benign_distributions=self.baseline.distributions,
            site_baseline=self.site_baseline.summary if self.site_baseline else None,
            incident_budget=self.incident_budget,
            verdicts=self.verdicts,
            fallbacks=tuple(fallback_manifest for fallback_manifest, _ in fallbacks),
            omitted_columns=self.omitted_columns,
        )
        arrays = model_file.prefix_arrays(
            scorer=self.scorer.to_arrays(),
            calibration=self.calibration.to_arrays(),
            normal={"examples": self.baseline.examples},
            site_baseline=self.site_baseline.get_arrays() if self.site_baseline else {},
            **{f"fallback{index}": each for index, (_, each) in enumerate(fallbacks)},
        )
        if self.training_digests is not None:
            arrays[_DIGEST_ARRAY] = self.training_digests
        return manifest, arrays
