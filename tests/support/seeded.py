from hypothesis import settings

seeded = settings(derandomize=True, deadline=None, database=None)
