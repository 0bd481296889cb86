"""The behavior detectors, one module each. `registry.DETECTORS` lists them."""
