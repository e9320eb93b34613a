import gc

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# Tracing fills JAX's caches, which Python would search for garbage every few thousand objects.
gc.set_threshold(100_000)
