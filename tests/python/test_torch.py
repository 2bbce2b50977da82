"""`sinoray.torch`. Without PyTorch these are skipped; `scripts/torch-tests` installs it and runs them."""

import pickle
import re

import numpy as np
import pytest

import sinoray
from helpers import ROOT, distance

torch = pytest.importorskip("torch")
from sinoray.torch import FBP, Adjoint, Projection  # noqa: E402

ANGLES = np.random.default_rng(0).uniform(0, 3, 7)
pytestmark = pytest.mark.filterwarnings("ignore:.*have no views")


@pytest.fixture
def device(backend):
    return backend[1]


def random(*shape, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


def test_projection_and_its_adjoint_are_the_projectors(device):
    arguments, options = ((9, 12), ANGLES, 6.2), {"width": 14, "pixel_size": "2mm"}
    projector = sinoray.Projector(*arguments, **options, backend="cpu")
    volume, sinograms = random(2, 5, 12, 9).mT, random(3, 7, 14).double()
    made = Projection(*arguments, **options)(volume.to(device))
    assert (made.shape, made.dtype, made.device.type) == ((2, 5, 7, 14), torch.float32, device)
    assert (
        distance(made.cpu().numpy().reshape(10, 7, 14), projector(volume.reshape(10, 9, 12).numpy())) < 1e-5
    )
    for adjoint in (Adjoint(*arguments, **options), Projection(*arguments, **options).adjoint):
        assert (
            distance(adjoint(sinograms.to(device)).cpu().numpy(), projector.adjoint(sinograms.numpy())) < 1e-5
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter": "none"},
        {"filter": "hann", "cutoff": 0.7, "padding": "reflect", "clip_circle": True, "fill": 2, "scale": 3},
        {"filter": "hilbert", "padding": "zeros", "pixel_size": "1um", "roi": ((3, 20), (5, 30))},
        {"half_tomo": True, "center": 5.5},
        {"half_tomo": True, "center": 25.2, "padding": "wrap"},
        {"compat": "nabu", "half_tomo": True, "center": 24},
        {"angles": np.linspace(0, 1, 40) ** 2 * 3.1, "axis_shifts": np.sin(np.arange(40))},
    ],
)
def test_fbp_is_the_fourier_method(device, options):
    sinograms = random(3, 40, 32)
    expected = sinoray.fbp(sinograms.numpy(), method="fourier", backend="cpu", **options)
    assert distance(FBP((40, 32), **options)(sinograms.to(device)).cpu().numpy(), expected) < 2e-5


@pytest.mark.filterwarnings("ignore:Input #. requires gradient")
@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (Projection((5, 6), ANGLES), (2, 5, 6)),
        (Adjoint((5, 6), ANGLES), (7, 6)),
        (FBP((7, 6), ANGLES, 2.2, clip_circle=True), (2, 7, 6)),
        (FBP((7, 6), center=1.5, half_tomo=True), (7, 6)),
    ],
)
def test_gradients(device, module, shape):
    values = random(*shape, device=device).requires_grad_()
    # The modules are linear, so a long step is exact and keeps float32's rounding small.
    limits = {"eps": 0.5, "atol": 2e-5, "rtol": 1e-4, "nondet_tol": 1e-6}
    assert torch.autograd.gradcheck(module, values, check_forward_ad=True, **limits)
    assert torch.autograd.gradgradcheck(module, values, **limits)


def test_a_module_can_be_pickled_and_takes_an_empty_batch(device):
    sinogram = random(7, 6, device=device)
    with torch.inference_mode():
        module = FBP((7, 6)).half()
        expected = module(sinogram)
    assert module(sinogram.clone().requires_grad_()).requires_grad
    assert torch.equal(pickle.loads(pickle.dumps(module))(sinogram), expected)
    assert module(random(0, 7, 6, device=device)).shape == (0, 6, 6)


def test_bad_input_is_refused_by_name():
    module = Projection((5, 6), ANGLES)
    with pytest.raises(ValueError, match=r"last axes of the volume to be \(5, 6\)"):
        module(random(6, 5))
    with pytest.raises(TypeError, match="tensor of real numbers"):
        module(np.ones((5, 6)))
    with pytest.raises(TypeError, match="no option 'method'"):
        FBP((7, 6), method="tv")


def test_plain_functions_warn_that_they_drop_a_gradient():
    with pytest.warns(sinoray.SinorayWarning, match="sinoray.torch"):
        sinoray.Projector((5, 6), ANGLES).adjoint(random(7, 6).requires_grad_())
    with pytest.warns(sinoray.SinorayWarning, match="to the angles"):
        Projection((5, 6), torch.tensor(ANGLES, requires_grad=True))


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu")
def test_work_is_queued_on_the_current_stream_and_the_host_does_not_wait():
    projection, fbp = Projection((64, 64), views=90), FBP((90, 64))
    volume = random(4, 64, 64, device="cuda")

    def gradient(values):
        return torch.autograd.grad(fbp(projection(values.requires_grad_())).square().sum(), values)[0]

    expected = gradient(volume.clone())
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    # A stream's first call has PyTorch allocate, which may wait.
    for is_timed in (False, True):
        results = []
        torch.cuda.synchronize()
        for stream in streams:
            with torch.cuda.stream(stream):
                late = torch.zeros_like(volume)
                torch.cuda._sleep(1 << 31)
                results.append(gradient(late.copy_(volume)))
        assert not (is_timed and any(stream.query() for stream in streams))
    torch.cuda.synchronize()
    assert all(torch.allclose(result, expected, atol=1e-5) for result in results)


def test_the_example_of_the_page_runs():
    [example] = re.findall(r"```python\n(import torch.*?)```", (ROOT / "docs/iterative.md").read_text(), re.S)
    names = {}
    exec(example, names)
    errors = [(names[name] - names["truth"]).norm() for name in ("image", "first")]
    assert errors[0] < 0.6 * errors[1]
