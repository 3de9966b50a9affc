"""Audit third-party packages through their public interfaces.

    python benchmarks/audit_packages.py [PACKAGE ...]

The packages are not dependencies: one that is not installed is skipped.
"""

import importlib.util
import sys
import time
import warnings
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import torch

import derivs


def draw_tensor(*shape):
    return torch.randn(shape, requires_grad=True)


def draw_array(*shape):
    return jnp.asarray(np.random.standard_normal(shape), jnp.float32)


def run_backward(*outputs):
    sum((output * torch.randn_like(output)).sum() for output in outputs).backward()


def run_gradient(function, *args):
    jax.grad(lambda *values: jnp.sin(function(*values)).sum(), tuple(range(len(args))))(*args)


def run_entmax():
    import entmax

    logits, labels = draw_tensor(6, 10), torch.arange(6)
    alpha = torch.full((6, 1), 1.4, requires_grad=True)
    for function in (entmax.sparsemax, entmax.entmax15, entmax.sparsemax_bisect, entmax.normmax_bisect):
        run_backward(function(logits))
    run_backward(entmax.entmax_bisect(logits, alpha), entmax.budget_bisect(logits, budget=2))
    for name in ("Sparsemax", "Entmax15", "SparsemaxBisect", "EntmaxBisect", "NormmaxBisect"):
        getattr(entmax, f"{name}Loss")()(logits, labels).backward()


def run_linear_operator():
    import linear_operator

    def make_operator():
        root = draw_tensor(6, 6)
        return linear_operator.to_linear_operator(root @ root.T + torch.eye(6))

    right = draw_tensor(6, 2)
    run_backward(make_operator().solve(right), make_operator().inv_quad(right), make_operator() @ right)
    run_backward(make_operator().pivoted_cholesky(rank=3), make_operator().sqrt_inv_matmul(right))
    run_backward(linear_operator.dsmm(torch.eye(6).to_sparse(), right))
    run_backward(make_operator().root_decomposition(method="lanczos").to_dense())
    run_backward(make_operator().diagonalization(method="lanczos")[0])
    with linear_operator.settings.max_cholesky_size(0):
        run_backward(*make_operator().inv_quad_logdet(right, logdet=True))


def run_gpytorch():
    import gpytorch

    x = torch.randn(8, 2)
    for kernel in (gpytorch.kernels.RBFKernel(), *map(gpytorch.kernels.MaternKernel, (0.5, 1.5, 2.5))):
        run_backward(kernel(x).to_dense())
    run_backward(gpytorch.functions.log_normal_cdf(2 * draw_tensor(20)))
    variational = gpytorch.variational
    for make in (variational.NaturalVariationalDistribution, variational.TrilNaturalVariationalDistribution):
        distribution = make(4)
        distribution.initialize_variational_distribution(
            gpytorch.distributions.MultivariateNormal(torch.randn(4), torch.eye(4) + 0.5)
        )
        run_backward(distribution().mean, distribution().covariance_matrix)


def run_snntorch():
    import snntorch
    from snntorch import functional, surrogate
    from snntorch.functional import quant

    names = (
        "atan",
        "fast_sigmoid",
        "sigmoid",
        "straight_through_estimator",
        "triangular",
        "spike_rate_escape",
    )
    for name in (*names, "SFS"):
        neuron = snntorch.Leaky(beta=0.9, spike_grad=getattr(surrogate, name)())
        run_backward(*neuron(draw_tensor(4, 8)))
    run_backward(snntorch.Leaky(beta=0.9, state_quant=quant.state_quant(4))(draw_tensor(4, 8))[1])
    spikes = (torch.rand(10, 2, 3) < 0.3).float().requires_grad_()
    functional.mse_temporal_loss(tolerance=1)(spikes, torch.tensor([0, 1])).backward()


def run_spikingjelly():
    from spikingjelly.activation_based import neuron, quantize, surrogate

    for name in ("Sigmoid", "ATan", "SoftSign", "PiecewiseQuadratic", "PiecewiseExp", "Erf", "LeakyKReLU"):
        run_backward(getattr(surrogate, name)()(draw_tensor(4, 8)))
    run_backward(neuron.LIFNode(step_mode="m")(2 * draw_tensor(5, 2, 8)))
    x = draw_tensor(4, 8)
    run_backward(quantize.round(x), quantize.ceil(x), quantize.floor(x), quantize.clamp(x, -1.0, 1.0))
    run_backward(quantize.step_quantize(x, 0.1), quantize.k_bit_quantize(x.sigmoid(), 8))


def run_pytorch_wavelets():
    import pytorch_wavelets as wavelets

    for mode in ("zero", "symmetric", "periodization"):
        low, high = wavelets.DWTForward(J=1, wave="db2", mode=mode)(draw_tensor(1, 1, 8, 8))
        run_backward(wavelets.DWTInverse(wave="db2", mode=mode)((low, high)))
        low, high = wavelets.DWT1DForward(J=1, wave="db2", mode=mode)(draw_tensor(1, 1, 8))
        run_backward(wavelets.DWT1DInverse(wave="db2", mode=mode)((low, high)))
    run_backward(wavelets.DTCWTInverse()(wavelets.DTCWTForward(J=2)(draw_tensor(1, 1, 16, 16))))
    run_backward(
        wavelets.ScatLayer()(draw_tensor(1, 1, 8, 8)), wavelets.ScatLayerj2()(draw_tensor(1, 1, 16, 16))
    )


def run_torchdiffeq():
    import torchdiffeq

    class Dynamics(torch.nn.Linear):
        def forward(self, t, y):
            return super().forward(y).tanh()

    times = torch.linspace(0, 1, 3)
    run_backward(torchdiffeq.odeint_adjoint(Dynamics(3, 3), draw_tensor(2, 3), times, rtol=1e-5, atol=1e-7))
    run_backward(torchdiffeq.odeint(Dynamics(3, 3), draw_tensor(2, 3), times.requires_grad_(), rtol=1e-4))


def run_e3nn():
    from e3nn.math import soft_unit_step

    run_backward(soft_unit_step(draw_tensor(12)))


def run_kornia():
    import kornia

    first, second = draw_tensor(1, 6, 2), draw_tensor(1, 6, 2)
    run_backward(kornia.geometry.find_essential(first, second).nan_to_num())
    logits, labels = draw_tensor(2, 4, 2**16), torch.randint(4, (2, 2**16))  # smaller ones use no custom rule
    kornia.losses.focal_loss(logits, labels, 0.5, reduction="mean").backward()


def run_optax():
    import optax

    run_gradient(optax.projections.projection_simplex, draw_array(6))
    run_gradient(lambda x: optax.scale_gradient(x, 0.5), draw_array(6))
    labels = jax.nn.softmax(draw_array(3, 5))
    run_gradient(optax.losses.safe_softmax_cross_entropy, draw_array(3, 5), labels)


def run_jaxopt():
    import jaxopt

    run_gradient(jaxopt.projection.projection_simplex, draw_array(6))


def run_ott():
    from ott.geometry import pointcloud
    from ott.math import matrix_square_root, utils
    from ott.solvers import linear

    root = draw_array(3, 3)
    for function in (matrix_square_root.sqrtm_only, matrix_square_root.inv_sqrtm_only):
        run_gradient(lambda a, function=function: function(a @ a.T + jnp.eye(3)), root)
    run_gradient(lambda x: utils.norm(x, axis=-1) + utils.logsumexp(x, axis=-1), draw_array(3, 4))
    run_gradient(
        lambda x: utils.softmin(x, 0.5, axis=-1) + utils.lambertw(jnp.exp(x[:, 0])), draw_array(3, 4)
    )
    target = draw_array(5, 2)
    run_gradient(
        lambda x: linear.solve(pointcloud.PointCloud(x, target, epsilon=1.0)).matrix, draw_array(4, 2)
    )


def run_lineax():
    import lineax

    run_gradient(
        lambda a, b: lineax.linear_solve(lineax.MatrixLinearOperator(a), b).value,
        *map(jnp.array, ([[2.0, 1], [0, 3]], [1.0, 2])),
    )
    run_gradient(lineax.internal.two_norm, draw_array(5))
    run_gradient(lineax.internal.max_norm, draw_array(5))


def run_optimistix():
    import optimistix

    def find_root(target):
        solver = optimistix.Newton(rtol=1e-5, atol=1e-5)
        return optimistix.root_find(lambda y, target: y**3 + y - target, solver, jnp.ones(3), target).value

    run_gradient(find_root, draw_array(3))


def main():
    warnings.simplefilter("ignore")
    programs = [name.removeprefix("run_") for name in globals() if name.startswith("run_")][2:]
    counts = Counter()
    for package in sys.argv[1:] or programs:
        if not importlib.util.find_spec(package):
            print(f"\n## {package}: not installed")
            continue
        torch.manual_seed(0)
        np.random.seed(0)
        start = time.process_time()
        with derivs.audit() as audit:
            globals()[f"run_{package}"]()
        print(f"\n## {package}: {time.process_time() - start:.1f} s of CPU time\n{audit}", flush=True)
        counts.update(result.status for result in audit.results)
    print(f"\nTotal: {dict(counts)}")


if __name__ == "__main__":
    main()
