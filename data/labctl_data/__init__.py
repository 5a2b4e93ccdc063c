"""A lab's ledger, history and raw shots. Nothing here knows physics, and nothing imports JAX."""
