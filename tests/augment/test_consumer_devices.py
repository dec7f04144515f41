"""Both transforms on devices with all the stages."""

import numpy as np
import pytest
import torch

import devsim
from tests.stages.running import level_db

RATE = 16_000


@pytest.mark.parametrize(("examples", "samples"), [(32, 4000), (8, 70_000)])
def test_a_batch_gets_the_bytes_of_single_clips(bursts, examples, samples):
    clips = np.stack([bursts(samples, seed) for seed in range(2 * examples)])
    clips = clips.reshape(examples, 2, -1)
    settings = {"devices": "consumer", "p": 0.8, "seed": 1, "level_dbfs": -30}
    one, many = devsim.RandomDevice(**settings), devsim.BatchDevice(**settings)
    wanted = np.stack([one(clip, RATE) for clip in clips])
    assert np.array_equal(many(torch.tensor(clips), RATE).numpy(), wanted)


def test_each_call_gets_its_own_noise():
    transform = devsim.RandomDevice("field_logger", p=1, calibration_db=0)
    noises = [transform(np.zeros(RATE), RATE, location="here") for _ in range(4)]
    assert np.abs(np.corrcoef(noises) - np.eye(4)).max() < 0.1


def test_the_gain_is_drawn_anew_unless_a_location_or_freezing_holds_it(bursts):
    laptop = devsim.load_device("laptop").without("response").without("overload")
    transform = devsim.RandomDevice(laptop, p=1, calibration_db=0)

    def spread_db(**options):
        clips = [bursts(4000, seed) * 5 for seed in range(40)]
        return np.std([level_db(transform(c, RATE, **options)) - level_db(c) for c in clips])

    assert spread_db() > 2
    assert spread_db(location="here") < 0.1
    transform(bursts(4000), RATE)
    transform.freeze_parameters()
    assert spread_db() < 0.1
