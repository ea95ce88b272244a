"""Plans: record launches once, infer their barriers, and replay them at no host cost."""

from samebits.plans.plan import record

__all__ = ["record"]
