"""The training pipeline: split, clean, balance, harden, fit, calibrate and evaluate."""

from copy import replace
from dataclasses import dataclass

import polars as pl

from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.detectors.training_matrix import BENIGN
from flowvax.evaluation.accumulator import MetricsAccumulator
from flowvax.evaluation.baseline import BenignBaseline
from flowvax.evaluation.flow_rate import FlowRateEstimator
from flowvax.evaluation.refit import extend_intervals
from flowvax.evaluation.results import Evaluation
from flowvax.features.context.activity import add_failure_columns, fit_activity_limits
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.model.model import Model
from flowvax.model.summary import HardeningSummary, TrainingSummary
from flowvax.schema.labels import ATTACK_TYPE_COLUMN, FAMILY_COLUMN
from flowvax.schema.profile import Profile
from flowvax.training.balancing import BalancingPlan, plan_balancing
from flowvax.training.cleaning import CleanedDataset, clean_dataset
from flowvax.training.dataset import TrainingDataset
from flowvax.training.fitting import FitResult, fit_scorer
from flowvax.training.hardening import add_adversarial_rows, measure_robustness
from flowvax.training.splits import split_by_group, split_by_time
from flowvax.training.thresholding import fit_threshold, has_few_hosts
lazy from flowvax.detectors.selection.columns import select_columns

_NO_HOLD_OUT_NOTE = "There are too few distinct rows, or too few early ones, to hold any out."


@dataclass(eq=False)
class _PreparedData:
    """Cleaned rows with their encoder. The next fit reuses part of the last `fit_result`."""

    cleaned: CleanedDataset
    encoder: Encoder
    fit_result: FitResult | None = None


class Trainer:
    """Fits models to feature rows that are labelled benign or attack.

    The first fit chooses the features, the balancing and the forest's genome, unless `summary`
    already has features or a genome. Later fits reuse those choices.

    Parameters
    ----------
    rows
        The feature rows.
    profile
        The profile of `rows`.
    windows
        The windows of the host context in `rows`, or None. The method "immune" uses that context
        as activity limits.
    summary
        The training configuration and the description of the input.
    has_trusted_labels
        False if rows count as benign only because they have no label.
    """

    def __init__(
        self,
        rows: pl.DataFrame,
        profile: Profile,
        windows: ContextWindows | None,
        summary: TrainingSummary,
        has_trusted_labels: bool = True,
    ) -> None:
        if windows is not None and summary.config.method == "immune":
            windows = replace(windows, uses_activity_limits=True)
        self._profile = profile
        self._windows = windows
        self._summary = summary
        self._config = summary.config
        self._has_trusted_labels = has_trusted_labels and summary.labelled
        if windows is not None and windows.uses_activity_limits:
            rows = add_failure_columns(rows, windows)
        self._columns = [*profile.features, *(windows.columns if windows else [])]
        self.dataset = TrainingDataset.from_rows(
            rows, [column.name for column in self._columns], profile.time_column, self._config.split
        )
        self._perturbation_space = PerturbationSpace(
            profile, self._config.attacker, rows.columns, windows
        )
        self._balancing_plan: BalancingPlan | None = None

    def train_model(self) -> Model:
        """Measure the pipeline on held-out rows if configured, and then fit it to all rows."""
        config = self._config
        hardened = (
            config.harden and config.method != "immune" and bool(self._perturbation_space.budget)
        )
        if not config.hold_out:
            return self.fit_model(self.dataset, hardened)
        training_set, test_rows = self._split_dataset()
        has_enough_benign = (training_set.y == BENIGN).sum() >= 2
        has_required_attacks = config.method == "immune" or bool(training_set.class_names)
        if test_rows.is_empty() or not has_enough_benign or not has_required_attacks:
            model = self.fit_model(self.dataset, hardened)
            notes = (*model.training.notes, _NO_HOLD_OUT_NOTE)
            return replace(model, training=replace(model.training, notes=notes))

        prepared = self._prepare_data(training_set)
        trial_model = self._fit_prepared_data(prepared, hardened)
        predictions = trial_model.predict_rows(test_rows)
        final_data = self._prepare_data(self.dataset)
        model = self._fit_prepared_data(final_data, hardened)
        held_out = extend_intervals(
            self._evaluate_predictions(trial_model, test_rows, predictions),
            before=self._evaluate_out_of_fold(trial_model, prepared),
            after=self._evaluate_out_of_fold(model, final_data),
        )
        model = replace(model, held_out=held_out)
        hardening = model.training.hardening
        if hardening is None or held_out.recall is None:
            return model

        space = self._perturbation_space
        after = measure_robustness(trial_model, test_rows, predictions["alert"], space, config.seed)
        unhardened_model = self._fit_prepared_data(prepared, hardened=False)
        alerts = unhardened_model.predict_rows(test_rows)["alert"]
        before = measure_robustness(unhardened_model, test_rows, alerts, space, config.seed)
        hardening = replace(hardening, before=before, after=after)
        return replace(model, training=replace(model.training, hardening=hardening))

    def fit_model(self, dataset: TrainingDataset, hardened: bool) -> Model:
        """Fit and calibrate a model on `dataset`, with adversarial training if `hardened`."""
        return self._fit_prepared_data(self._prepare_data(dataset), hardened)

    def _split_dataset(self) -> tuple[TrainingDataset, pl.DataFrame]:
        """Return the training set and the held-out rows."""
        dataset = self.dataset.select_real_rows()
        if self._config.split == "time":
            is_training, is_test = split_by_time(
                dataset.rows, dataset.duplicate_ids, self._profile.time_column
            )
        else:
            is_training, is_test = split_by_group(dataset.rows, dataset.groups, self._config.seed)
        return dataset[is_training], dataset.rows.filter(is_test)

    def _prepare_data(self, dataset: TrainingDataset) -> _PreparedData:
        windows = self._windows
        if windows is not None and windows.uses_activity_limits:
            limits = fit_activity_limits(dataset.rows.filter(dataset.y == BENIGN), windows)
            activity_columns = [column for column in windows.columns if column.name in limits]
            encoder = Encoder.fit(
                dataset.rows, [*self._profile.features, *activity_columns], limits
            )
            if self._config.split != "random":
                dataset = dataset.group_by_half(encoder)
        else:
            encoder = Encoder.fit(dataset.rows, self._columns)
        cleaned = clean_dataset(
            dataset, encoder, self._profile, self._config, self._has_trusted_labels, windows
        )
        if self._config.select:
            encoder = self._select_features(cleaned.dataset, encoder)
        return _PreparedData(cleaned, encoder)

    def _select_features(self, dataset: TrainingDataset, encoder: Encoder) -> Encoder:
        if not self._summary.selected:
            matrix = dataset.to_matrix(encoder)
            selected = select_columns(encoder, matrix.X, matrix.y != BENIGN, self._config.seed)
            self._summary = replace(self._summary, selected=selected)
        return encoder.select_columns(self._summary.selected)

    def _fit_prepared_data(self, prepared: _PreparedData, hardened: bool) -> Model:
        dataset = prepared.cleaned.dataset
        encoder = prepared.encoder
        if self._balancing_plan is None:
            self._balancing_plan = plan_balancing(dataset, self._columns, self._config)
        plan = self._balancing_plan
        matrix = plan.balance_matrix(
            dataset.to_matrix(encoder), dataset, encoder, self._config.seed
        )
        hardening = None
        if hardened:
            columns = self._perturbation_space.get_required_columns(encoder.feature_slices)
            attack_rows = _collect_attack_rows(dataset, plan.generated_rows).select(columns)
            matrix, hardening = add_adversarial_rows(
                matrix, attack_rows, self._perturbation_space, encoder, self._config
            )

        search_record = self._summary.search
        fit_result = fit_scorer(
            matrix,
            encoder,
            self._config,
            genome=search_record.best.genome if search_record else None,
            has_gan_rows=plan.generated_rows is not None,
            immune_fit=prepared.fit_result.immune_fit if prepared.fit_result else None,
        )
        prepared.fit_result = fit_result
        self._summary = replace(
            self._summary, search=search_record or fit_result.search_record, balancing=plan.summary
        )
        return self._build_model(prepared, fit_result, hardening)

    def _build_model(
        self,
        prepared: _PreparedData,
        fit_result: FitResult,
        hardening: HardeningSummary | None,
    ) -> Model:
        dataset = prepared.cleaned.dataset
        encoder = prepared.encoder
        has_classifier = fit_result.scorer.classifier is not None
        benign_rows = dataset.rows.filter(dataset.y == BENIGN)
        calibration, cleaned = fit_threshold(
            fit_result,
            prepared.cleaned,
            encoder,
            self._config,
            # Scores from few hosts understate the variation between hosts.
            add_margin=has_classifier and self._profile.complete and has_few_hosts(benign_rows),
        )
        notes = (*self._summary.notes, *cleaned.get_notes())
        summary = replace(self._summary, notes=notes, hardening=hardening)
        if has_classifier:
            summary = replace(
                summary,
                attacks=dataset.count_input_rows(ATTACK_TYPE_COLUMN),
                families=dataset.count_input_rows(FAMILY_COLUMN),
            )
        return Model(
            profile=self._profile,
            windows=self._windows,
            encoder=encoder,
            families=tuple(dataset.class_names) if has_classifier else (),
            training=summary,
            scorer=fit_result.scorer,
            calibration=calibration,
            baseline=BenignBaseline.fit(benign_rows, encoder),
            suspects=cleaned.build_suspect_table(self._profile),
        )

    def _evaluate_predictions(
        self, model: Model, rows: pl.DataFrame, predictions: pl.DataFrame
    ) -> Evaluation:
        """Return the metrics of `model` on `rows`, with the flow rate of the whole dataset."""
        time_column = self._profile.time_column
        accumulator = MetricsAccumulator(time_column, [column.name for column in self._columns])
        accumulator.add_batch(rows, predictions)
        evaluation = accumulator.compute_evaluation(
            model.budget, model.seen_families, model.seen_attack_types
        )
        flow_rate = FlowRateEstimator(time_column if self._profile.complete else None)
        flow_rate.add_batch(self.dataset.rows)
        return replace(evaluation, benign_per_day=flow_rate.benign_per_day)

    def _evaluate_out_of_fold(self, model: Model, prepared: _PreparedData) -> Evaluation:
        """Return the metrics of `model`, the latest fit on `prepared`, on out-of-fold scores."""
        assert prepared.fit_result is not None
        dataset = prepared.cleaned.dataset
        scores = prepared.fit_result.out_of_fold_scores[dataset.distinct_rows.matrix_indices]
        predictions = pl.DataFrame({"score": scores, "alert": scores > model.threshold})
        predictions = predictions.with_columns(family=pl.lit("unknown"))
        return self._evaluate_predictions(
            model, dataset.rows.filter(dataset.is_real), predictions.filter(dataset.is_real)
        )


def _collect_attack_rows(
    dataset: TrainingDataset, generated_rows: pl.DataFrame | None
) -> pl.DataFrame:
    """Return the feature row of each attack in the balanced training matrix, in matrix order."""
    indices = dataset.distinct_rows.dataset_indices
    attack_rows = dataset.rows[indices[dataset.y[indices] != BENIGN]]
    if generated_rows is None:
        return attack_rows
    return pl.concat([attack_rows, generated_rows], how="diagonal_relaxed")
