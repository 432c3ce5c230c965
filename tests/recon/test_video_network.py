import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter, shift

import snapcube
from snapcube.cubes.synthetic import moving_life
from snapcube.recon.filling import interpolated_colours
from snapcube.recon.networks import alignment, int8
from snapcube.recon.networks.execution import full_precision
from snapcube.recon.networks.video import VideoNetwork, frame_brightness
from snapcube.recon.stages import within_doubt
from snapcube.sim.operators.bayer import bayer_sites


def with_released_layout():
    """The result of five stages of random weights, named and shaped as version 0.1 stored them."""
    blocks = {
        f"blocks.{block}.{layer}": (64, 64, 3, 1 if layer == 1 else 3)
        for block in (0, 1)
        for layer in range(3)
    }
    layers = {"enter": (32, 16, 3, 3), "down": (64, 32, 2, 2), "up": (64, 32, 2, 2), **blocks}
    layers |= {"leave.0": (32, 32, 3, 3), "leave.2": (8, 32, 1, 1)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()} | {"noise": (64, 1, 1)}
    shapes |= {f"{name}.bias": shape[name == "up"] for name, shape in layers.items()}
    rng = np.random.default_rng(0)
    state = {f"stages.{n}.{k}": rng.normal(0, 0.05, s) for n in range(5) for k, s in shapes.items()}
    save_file({k: torch.from_numpy(v).half() for k, v in state.items()}, "old.safetensors")
    capture = snapcube.simulate(rng.random((8, 18, 21)) / 4 + 0.5, "cacti")
    with full_precision():
        return snapcube.reconstruct(capture, weights="old.safetensors")["cube"].values


RELEASED = [
    0.66102,
    0.58736,
    0.64693,
    0.61321,
    0.64738,
    0.612,
    0.66357,
    0.61046,
]  # by version 0.1.0


def test_weights_of_the_first_release_give_what_they_gave():
    np.testing.assert_allclose(with_released_layout()[::2, 5::9, 7].ravel(), RELEASED, atol=1e-4)


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 4), st.sampled_from([0, 1, 4, 50]))
def test_the_alignment_kernel_and_its_adjoint_equal_torchs(frames, down, across, reach):
    generator = torch.Generator().manual_seed(0)
    video = torch.rand(2, frames, 4, 2 * down, 2 * across, generator=generator)
    shifts = reach * torch.randn(2, frames, 2, 2, down, across, generator=generator)
    weights, found = torch.randn(2, frames, 16, *video.shape[3:], generator=generator), []
    for kind in (torch.float32, torch.float64):  # only the first has a kernel
        own = video.to(kind, copy=True).requires_grad_()
        (apart := alignment.differences(own, shifts.to(kind))).backward(weights.to(kind))
        found.append((apart.detach().float(), own.grad.float()))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)


def test_a_drifting_texture_is_followed_and_its_frames_then_agree():
    texture = gaussian_filter(np.random.default_rng(0).standard_normal((96, 96)), 2.5) * 2
    frames = [shift(texture, (-1.5 * t, 2.75 * t))[16:80, 16:80] for t in range(5)]
    video = torch.tensor(np.array(frames), dtype=torch.float32)[None]
    shifts = alignment.motion_of(video, alignment.motion_of(video, None))
    inner = shifts[0, 2, ..., 4:-4, 4:-4].flatten(2).median(2).values
    torch.testing.assert_close(inner, torch.tensor([[-2.75, 1.5], [2.75, -1.5]]), atol=0.05, rtol=0)
    apart = alignment.differences(torch.nn.functional.pixel_unshuffle(video[:, :, None], 2), shifts)
    assert apart[0, :, :, 8:-8, 8:-8].std() < 0.1 * video.diff(dim=1).std()


def test_growing_keeps_the_first_and_last_stages_and_aligns_the_later_ones():
    small = VideoNetwork([False] * 3)
    grown = small.grown(6)
    assert [stage.aligned for stage in grown.stages] == [False] * 2 + [True] * 4
    assert torch.equal(grown.stages[0].enter.weight, small.stages[0].enter.weight)
    assert torch.equal(grown.stages[5].enter.weight[:, :16], small.stages[2].enter.weight)
    assert len(VideoNetwork.sized_for(grown.state_dict()).stages) == 6


@pytest.mark.parametrize("bend", [False, True])
@pytest.mark.parametrize("scale", [0, 1e-3, 1e4])
def test_a_layer_in_int8_is_within_two_percent_at_any_scale(bend, scale):
    layer = torch.nn.Conv2d(64, 64, (3, 1), padding=(1, 0), bias=False).requires_grad_(False)
    features = scale * (torch.rand(2, 64, 5, 7) - 0.6)
    if not int8.suits_int8(layer, features):
        pytest.skip("this processor has no int8 convolutions")
    rough, exact = (
        int8.convolved(layer, features.clone(), bend=bend, int8=q) for q in (True, False)
    )
    assert (rough - exact).norm() <= 0.02 * exact.norm()


def test_reduced_precision_costs_the_default_under_a_tenth_of_a_decibel(rig, psnr):
    instrument, scene, snapshot = rig("video", (96, 96))
    quick = psnr(snapcube.reconstruct(snapshot, instrument), scene)
    with full_precision():
        assert psnr(snapcube.reconstruct(snapshot, instrument), scene) - quick < 0.1


def test_a_very_bright_flash_stays_bounded(rig):
    instrument, scene, _ = rig("video", (32, 32))
    scene = 0.01 * scene.values
    scene[2, 10:14, 10:14] = 30
    cube = snapcube.reconstruct(snapcube.simulate(scene, instrument))["cube"]
    assert 5 < cube.max() < 90


@pytest.mark.parametrize(("frames", "side"), [(8, 2), (16, 3), (16, 6), (16, 10), (24, 4)])
def test_a_flash_that_upsets_the_network_is_no_worse_than_the_baseline(rig, psnr, frames, side):
    instrument, scene, _ = rig("video", (48, 48), frames=frames)
    scene = 0.01 * scene.values
    scene[2, 10 : 10 + side, 10 : 10 + side] = 30
    capture = snapcube.simulate(scene, instrument)
    ours, usual = (
        psnr(snapcube.reconstruct(capture, recipe=r), scene) for r in ("default", "gap-tv")
    )
    assert ours > usual - 1


def test_a_flash_is_measured_and_a_steady_scene_is_left_alone(rig):
    instrument, scene, _ = rig("video", (96, 96))
    codes = instrument.for_scene((96, 96)).camera.codes[None]
    for course in (torch.ones(6), torch.tensor([0.4, 0.4, 4, 0.4, 0.4, 0.4])):
        light = codes * torch.tensor(scene.values) * course[:, None, None]
        found = frame_brightness(codes, light.sum(1, keepdim=True)).ravel()
        torch.testing.assert_close(found, course, atol=0.04 * float(course.max()), rtol=0)
    assert (frame_brightness(torch.ones(1, 3, 8, 8), torch.zeros(1, 1, 8, 8)) == 1).all()


def test_colour_video_is_sharper_than_its_four_grey_videos_demosaicked(psnr):
    video = moving_life(8, (96, 96)).values
    scene = video[:, None] * np.array([1, 0.8, 0.6], "f4")[:, None, None]
    keys = {"kind": "video", "frames": 8, "mask": {"pattern": "bernoulli"}}
    capture = snapcube.simulate(scene, keys | {"bayer": "gbrg"})
    mosaics = np.empty_like(video)
    for at in (np.s_[..., y::2, x::2] for y in (0, 1) for x in (0, 1)):
        corner = snapcube.varied(keys, {}, {"mask": capture["mask"].values[at]})
        mosaics[at] = snapcube.reconstruct(capture["snapshot"].values[at], corner)["cube"]
    sites = bayer_sites("gbrg", slice(0, 96), slice(0, 96)).float()
    apart = torch.stack([interpolated_colours(each, sites) for each in torch.tensor(mosaics)])
    assert (
        psnr(snapcube.reconstruct(capture), scene) > psnr({"cube": xr.DataArray(apart)}, scene) + 1
    )


def test_a_later_stage_counts_only_where_the_networks_views_disagree():
    start, variance = torch.zeros(2, 8, 200), torch.zeros(8, 200)
    variance[:, :100] = 0.125
    mixed = within_doubt(start + 1, start, variance, 4)
    assert mixed[..., :60].sub(0.5).abs().max() < 1e-4 and not mixed[..., 140:].any()
