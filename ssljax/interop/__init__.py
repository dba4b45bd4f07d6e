"""The scikit-learn adapter, in `ssljax.interop.sklearn`."""
