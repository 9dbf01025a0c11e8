"""Find floating aquatic vegetation in Sentinel-2 imagery."""

import os
import platform

__version__ = "0.3.0"

# These libraries read their settings once, at import.
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("GDAL_CACHEMAX", "256")  # MB: two rows of a tile's blocks. The default grows with the machine.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
if platform.machine() in ("x86_64", "AMD64"):  # TensorFlow leaves it off with only AVX2, and trains far slower.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
