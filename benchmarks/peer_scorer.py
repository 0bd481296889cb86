"""A peer of `flowvax score` for UGR'16 records, written with Polars and scikit-learn.

Usage: python -m benchmarks.peer_scorer MODEL INPUT OUTPUT

It neither pairs records nor computes host context, so it does less work than `flowvax score`.
"""

import sys

import joblib
import polars as pl
lazy from sklearn.ensemble import RandomForestClassifier
lazy from sklearn.neighbors import NearestNeighbors

COLUMNS = ["te", "td", "sa", "da", "sp", "dp", "pr", "flg", "fwd", "stos", "pkt", "byt", "label"]
_PROTOCOL_NUMBERS = {"ICMP": 1, "TCP": 6, "UDP": 17}


def load_records(path):
    """Return the records and their feature matrix."""
    records = pl.read_csv(path, has_header=False, new_columns=COLUMNS)
    features = records.select(
        pl.col("td", "dp", "pkt", "byt").log1p(),
        pl.col("pr").replace_strict(_PROTOCOL_NUMBERS, default=0).log1p(),
        **{flag: pl.col("flg").str.contains(flag, literal=True) for flag in "UAPRSF"},
    )
    return records, features.cast(pl.Float32).to_numpy(order="c")


def train_model(input_path, model_path, *, is_hybrid):
    """Save a forest and, if `is_hybrid`, a nearest-neighbor index of the benign records."""
    records, X = load_records(input_path)
    is_attack = (records["label"] != "background").to_numpy()
    forest = RandomForestClassifier(n_jobs=-1, random_state=0).fit(X, is_attack)
    neighbors = NearestNeighbors(n_neighbors=1, n_jobs=-1).fit(X[~is_attack]) if is_hybrid else None
    joblib.dump((forest, neighbors), model_path)


def score_records(model_path, input_path, output_path):
    forest, neighbors = joblib.load(model_path)
    records, X = load_records(input_path)
    scores = records.select("sa", "da", "sp", "dp", "te", score=forest.predict_proba(X)[:, 1])
    if neighbors is not None:
        distances, _ = neighbors.kneighbors(X)
        scores = scores.with_columns(distance=distances[:, 0])
    scores.with_columns(alert=pl.col("score") > 0.5).write_parquet(output_path, compression_level=1)


if __name__ == "__main__":
    score_records(*sys.argv[1:])
