import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt


def simulate_culture(seed=0, founders=6, frames=30, cycle=10.0, speed=1.0, interval=1.0):
    """Random walkers with log-normal cycle times of median `cycle`, which double in size as they age."""
    rng, tracks, next_id = np.random.default_rng(seed), [], 0
    pending = [(-1, -rng.uniform(0, cycle), rng.uniform(0, 500, 2)) for _ in range(founders)]
    while pending:
        parent, birth, start = pending.pop()
        division = max(birth + cycle * rng.lognormal(0, 0.2), 0.5)
        frame = np.arange(max(np.ceil(birth), 0), min(np.ceil(division), frames))
        if len(frame):
            ids, next_id = next_id + np.arange(len(frame)), next_id + len(frame)
            points = start + speed * rng.normal(size=(len(frame), 2)).cumsum(axis=0)
            phase = (frame - birth) / (division - birth)
            tracks.append(
                np.c_[ids, np.r_[parent, ids[:-1]], frame, points, 100 * 2**phase, frame - np.ceil(birth)]
            )
            pending += [(ids[-1], division, points[-1])] * 2
    table = pd.DataFrame(np.vstack(tracks), columns=["id", "parent", "frame", "x", "y", "area", "gfp"])
    table = table.astype({"id": int, "parent": int, "frame": int}).assign(t=table["frame"] * interval)
    table.attrs["units"] = {"x": "µm", "y": "µm", "area": "µm²", "t": "min"}
    return table


@pytest.fixture(scope="session")
def culture():
    return simulate_culture


@pytest.fixture(scope="session")
def plate():
    """Movies by name. The drug doubles the speed and lengthens the cycle; days differ in speed."""
    return {
        f"{condition}/day{day}/pos{position}": simulate_culture(
            [index, day, position], cycle=10 + 3 * index, speed=(1 + index) * (1 + day / 10)
        )
        for index, condition in enumerate(["control", "0.5uM"])
        for day in (1, 2, 3)
        for position in (1, 2)
    }


@pytest.fixture(scope="session")
def experiment(plate):
    return jt.experiment(plate, pattern="{condition}/{replicate}/{movie}")
