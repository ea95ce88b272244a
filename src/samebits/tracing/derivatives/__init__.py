"""`sb.grad` and its kin. Each traces the user's function to a tape of its own, and transforms that."""

from samebits.tracing.derivatives.constants import stop_gradient
from samebits.tracing.derivatives.custom import custom_vjp
from samebits.tracing.derivatives.gradients import grad, jvp, value_and_grad
from samebits.tracing.derivatives.jacobians import jacobian
from samebits.tracing.derivatives.pullbacks import vjp

__all__ = ["custom_vjp", "grad", "jacobian", "jvp", "stop_gradient", "value_and_grad", "vjp"]
