"""What a careful user of scikit-learn builds for a table."""

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def encoding(rows):
    """A function that makes the features: one-hot, or imputed and scaled; no ids."""
    rows = rows.drop(columns=["label", "customerID", "Instance_name"], errors="ignore")
    rows = rows.dropna(axis=1, how="all")
    if "TotalCharges" in rows:
        rows["TotalCharges"] = pd.to_numeric(rows["TotalCharges"], errors="coerce")
    numbers = rows.select_dtypes("number").columns.tolist()
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(), rows.columns.drop(numbers).tolist()),
        sparse_threshold=0,
    )
    return lambda: encoder.fit_transform(rows)


def features(rows):
    return encoding(rows)()
