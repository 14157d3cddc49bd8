"""The providers that we ship. Each is listed in `models/registry.py`."""
