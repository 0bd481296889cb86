"""The columns that tell retraining about the incident and the budget behind a recorded flow."""

import msgspec
import polars as pl

from flowvax.behavior.finding import BehaviorFinding
from flowvax.incidents.verdict_scope import create_scope
from flowvax.model.model import Model
from flowvax.model.site_budget import SiteBudget

SCOPE_KEY = "incident_scope"
BUDGET_KEY = "site_budget"


def annotate_flows(
    rows: pl.DataFrame, model: Model, finding: BehaviorFinding | None = None
) -> pl.DataFrame:
    """Add the budget of `model`, and the scope of the behavior `finding` if there is one.

    The budget and the scope are JSON text. Only the first of `rows` has the scope.
    """
    scope = msgspec.json.encode(create_scope(finding)).decode() if finding else ""
    budget = msgspec.json.encode(SiteBudget.from_model(model)).decode()
    return rows.with_columns(
        pl.when(pl.int_range(pl.len()) == 0)
        .then(pl.lit(scope))
        .otherwise(pl.lit(""))
        .alias(SCOPE_KEY),
        pl.lit(budget).alias(BUDGET_KEY),
    )
