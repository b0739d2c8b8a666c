"""The parts of the `pooled` torso."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from seedbed_learner.networks.pooled import HalvingPool, Summary
from seedbed_learner.networks.torsos import TorsoOptions, build_torso
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import Field


@pytest.mark.parametrize("sides", [(2, 2), (20, 20), (5, 8), (6, 3)])
def test_pooling_without_gradients_is_torchs(sides):
    images = torch.randn(3, 4, *sides)
    assert HalvingPool()(images).equal(F.max_pool2d(images, 2))


def test_a_pattern_counts_alike_everywhere_but_for_the_places_that_it_prefers():
    torch.manual_seed(0)
    summary, images = Summary(6, 3, 5), torch.zeros(2, 6, 3, 5)
    images[0, :, 0, 1] = images[1, :, 2, 3] = torch.randn(6)
    here, there = summary(images)
    assert not here[:128].allclose(there[:128])
    with torch.no_grad():
        summary.patterns.weight[:, 6:] = 0
    here, there = summary(images)
    assert_close(here[:128], there[:128])
    assert not here[128:].allclose(there[128:])


def test_a_small_image_is_refused():
    with pytest.raises(SettingError, match="at least 10x10"):
        build_torso([Field("x", "uint8", (4, 9, 20))], TorsoOptions("pooled"))
