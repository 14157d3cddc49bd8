"""We ship these providers. Each is listed in `models/registry.py`."""
